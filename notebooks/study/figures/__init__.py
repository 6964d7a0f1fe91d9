"""The study's plots and diagrams."""

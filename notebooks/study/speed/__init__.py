"""Benchmarks of time and memory, each against a baseline."""

"""Photographs to train on, and the public scenes to score on."""

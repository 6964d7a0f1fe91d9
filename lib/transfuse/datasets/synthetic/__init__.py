"""Synthetic scenes with a known ground truth."""

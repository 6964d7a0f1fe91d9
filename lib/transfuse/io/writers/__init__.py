"""Encoding fused images and writing them atomically."""

"""Training objectives: each module defines a model's examples, loss and validation metrics."""

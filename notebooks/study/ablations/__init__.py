"""Training variants of the papers' methods, and testing the papers' claims against the results."""

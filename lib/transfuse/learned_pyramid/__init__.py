"""The default method: Laplacian pyramids blended by learned weight maps."""

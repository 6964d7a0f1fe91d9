"""The notebooks' interactive controls, and the explorer."""

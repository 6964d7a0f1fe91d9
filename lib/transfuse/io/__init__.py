"""Reading, writing and finding image files."""

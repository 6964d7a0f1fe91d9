"""One reader for each family of files. Each describes its frames as `Source`s."""

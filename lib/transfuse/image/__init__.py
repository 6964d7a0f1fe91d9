"""Images in memory: sources, stacks, intensity ranges, colour and tiles. No file access."""

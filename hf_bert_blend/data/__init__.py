"""Files to checked rows, labels and splits, and rows back to files."""

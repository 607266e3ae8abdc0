"""Tables to checked rows, labels and splits."""

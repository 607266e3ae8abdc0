"""The model folder on disk and on the Hub."""

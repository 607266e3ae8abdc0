"""The model folder, and writing files so that a crash loses nothing."""

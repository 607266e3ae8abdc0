"""What makes the model quick. The installed package applies it, and none of it is saved with a model."""

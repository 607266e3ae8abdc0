"""The Trainer subclass, its arguments and the warm start."""

"""Which encoder to start from."""

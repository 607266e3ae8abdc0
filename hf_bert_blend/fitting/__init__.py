"""Rows in, a model out: `fit` and `cross_fit`. Neither needs a folder, a lock or a signal."""

"""A module for each command, with its settings, its Python function, and `run`, which prints. `main` lists them.

A module imports torch only inside its function, so that `--help` is quick.
"""

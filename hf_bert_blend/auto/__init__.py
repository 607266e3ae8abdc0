"""The classifier that trains itself. Start at `fit.py`, which has the whole recipe."""

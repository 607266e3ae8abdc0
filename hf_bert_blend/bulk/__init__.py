"""A whole table through a model: its rows in, its answers kept against a kill, and the table out again."""

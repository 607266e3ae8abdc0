"""Results to a model card, a page and terminal text."""

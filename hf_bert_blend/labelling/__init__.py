"""Getting labels: which rows a person should label next."""

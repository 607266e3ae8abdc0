"""Getting labels: the `Labeller` and its project, and which rows a person should label next."""

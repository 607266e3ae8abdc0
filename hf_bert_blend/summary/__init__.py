"""What `summarise` says of a file: its shares, how they have moved, and its new topics."""

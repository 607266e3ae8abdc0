"""Reading and writing: tables and arrays to rows, their splits, model folders and the Hub."""

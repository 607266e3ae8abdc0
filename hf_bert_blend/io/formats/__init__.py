"""Bytes to tables and back, a file for each format."""

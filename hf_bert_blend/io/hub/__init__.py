"""Fetching from the Hugging Face Hub, and opening a repo there."""

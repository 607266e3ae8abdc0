"""Judging a model on rows that it has not seen: setting them aside, calibrating on them and scoring them."""

"""What one request may ask. `/info` states these."""

from typing import NamedTuple


class Limits(NamedTuple):
    body_bytes: int = 2_000_000
    texts: int = 256
    explained_texts: int = 4  # each costs up to a hundred passes
    text_characters: int = 100_000
    file_bytes: int = 20_000_000
    files_at_once: int = 2
    sending_seconds: int = 120


LIMITS = Limits()

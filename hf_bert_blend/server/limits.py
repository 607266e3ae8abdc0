"""What one request may ask. `/info` states these."""

from typing import NamedTuple

FILE_MEGABYTES = 750  # two uploads and a small model's server then fit in 2 GB


class Limits(NamedTuple):
    header_bytes: int = 65_536
    body_bytes: int = 2_000_000
    json_values: int = 2_048  # the most texts that are allowed, as pairs, make a quarter of this
    texts: int = 256
    explained_texts: int = 4  # each costs up to a hundred passes
    text_characters: int = 100_000
    file_bytes: int = 20_000_000
    file_rows: int = 2_000_000
    file_characters: int = 200_000_000
    file_memory: int = FILE_MEGABYTES * 10**6
    reading_seconds: float = 300  # that a child may go without a word
    files_at_once: int = 2
    bytes_at_once: int = 200_000_000  # in the bodies of all requests in flight
    sending_seconds: float = 120
    silent_seconds: float = 20


LIMITS = Limits()

"""Handing freed memory back to the system."""

import ctypes
from contextlib import suppress


def release_freed_memory() -> None:
    """glibc keeps the heap that batches of many sizes have left, and a model's large weights cannot reuse it."""
    with suppress(AttributeError, TypeError):  # any other C library
        ctypes.CDLL(None).malloc_trim(0)

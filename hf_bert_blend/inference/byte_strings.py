"""Short strings as pairs of integers, so that numpy can look many of them up at once."""

from typing import NamedTuple

import numpy as np

MOST_BYTES = 16
_SLOT_BITS = 17
_MULTIPLIERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F], np.uint64)  # odd, with well-mixed bits


class ByteStrings(NamedTuple):
    """Each string's first eight bytes and its next eight, padded with zeros."""

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, strings: list[bytes]) -> "ByteStrings":
        return cls(*np.array(strings, f"S{MOST_BYTES}").view("<u8").reshape(-1, 2).T.copy())

    @classmethod
    def within(cls, data: bytes, starts: np.ndarray, sizes: np.ndarray) -> "ByteStrings":
        """Read strings out of `data`, which must go on for `MOST_BYTES` from each start. A longer string is cut."""
        from_each_byte = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))
        sizes = np.minimum(sizes, MOST_BYTES)
        return cls(from_each_byte[starts] & _MASKS.low[sizes], from_each_byte[8:][starts] & _MASKS.high[sizes])

    def slots(self) -> np.ndarray:
        mixed = self.low * _MULTIPLIERS[0] + self.high * _MULTIPLIERS[1]
        return (mixed >> np.uint64(64 - _SLOT_BITS)).view(np.int64)


_MASKS = ByteStrings.of([b"\xff" * size for size in range(MOST_BYTES + 1)])


class Vocabulary:
    """A chained hash table of tokens' ids. It leaves out those of over `MOST_BYTES`."""

    def __init__(self, ids: dict[str, int]) -> None:
        short = {data: id_ for token, id_ in ids.items() if len(data := token.encode()) <= MOST_BYTES}
        # Entry 0 ends every chain.
        self._keys = ByteStrings.of([b"", *short])
        self._ids = np.array([-1, *short.values()], np.int32)
        first = [0] * 2**_SLOT_BITS
        following = [0]
        for entry, slot in enumerate(self._keys.slots()[1:].tolist(), 1):
            following.append(first[slot])
            first[slot] = entry
        self._first = np.array(first, np.int32)
        self._following = np.array(following)

    def __call__(self, strings: ByteStrings) -> np.ndarray:
        """Return each string's id, or -1 for one that it lacks."""

        def is_another(entries: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
            return (entries > 0) & ((self._keys.low[entries] != low) | (self._keys.high[entries] != high))

        entries = self._first[strings.slots()].astype(np.int64)
        unsettled = np.flatnonzero(is_another(entries, *strings))
        while len(unsettled):
            entries[unsettled] = self._following[entries[unsettled]]
            unsettled = unsettled[is_another(entries[unsettled], strings.low[unsettled], strings.high[unsettled])]
        return self._ids[entries]

    def longest_prefixes(self, strings: ByteStrings, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the id of the longest token that each string begins with, or -1, and that token's size in bytes."""
        firsts = sizes.cumsum() - sizes
        owners = np.repeat(np.arange(len(sizes)), sizes)
        lengths = np.arange(1, len(owners) + 1) - firsts[owners]
        ids = self(ByteStrings(strings.low[owners] & _MASKS.low[lengths], strings.high[owners] & _MASKS.high[lengths]))
        longest = np.maximum.reduceat(lengths * (ids >= 0), firsts).clip(min=1)
        return ids[firsts + longest - 1], longest

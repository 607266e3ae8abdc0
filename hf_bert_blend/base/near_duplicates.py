"""Near-duplicates: messages that repeat another with a new name, number or date. The time is linear in the rows.

A text is the set of its words and word pairs. Terms that most texts have, such as a signature's, weigh little. Weighted
MinHash (Moulton and Jiang 2018) sums each set up, and only texts that share a band of that signature are compared.
"""

import re
import unicodedata
import zlib
from array import array
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from .texts import Text

# Scripts that put no spaces between words: Thai to Myanmar, Khmer, kana and Han. There a character is a token.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
# `\w` leaves out the vowel signs of Indic scripts, Arabic and Hebrew, which would cut their words to pieces.
_TOKEN = re.compile(rf"[{_UNSPACED}]|(?:[^\W{_UNSPACED}]|[\u0591-\u065f\u0900-\u0963\u0970-\u0dff])+")
_ADDRESS = re.compile(r"(?<!\S)\S*?(?:://|@)\S+")
_DIGIT = re.compile(r"\d")
_NUMBERS = re.compile(r"\b0(?: 0\b)+")
_END_CHARACTERS = 600  # that are read from each end of a long text
LARGE_FAMILY = 10
_HASHES = 192
_BAND = 4
_CHUNK_ROWS = 500
_COMPARED_PAIRS = 50_000  # at a time
# These were tuned on banking77, clinc150, sst5 and waimai, with names and numbers added in five ways.
_NEAR_DUPLICATE_JACCARD = 0.55  # the weighted share of terms that two texts must have in common
_COMMON_TERM_SHARE = 0.05  # of the texts. A term that more of them have weighs less
_UNIQUE_TERM_WEIGHT = 0.5  # of a term that only one text has


def terms_of(text: Text) -> np.ndarray:
    """Hash a text's words and word pairs, each once. All numbers and addresses are one word."""
    terms: set[str] = set()
    for side, part in enumerate([text] if isinstance(text, str) else text):
        if len(part) > 2 * _END_CHARACTERS:
            part = f"{part[:_END_CHARACTERS]} {part[-_END_CHARACTERS:]}"
        plain = unicodedata.normalize("NFKC", part).casefold()
        words = _TOKEN.findall(_ADDRESS.sub("0", plain) if "@" in plain or "://" in plain else plain) or [part]
        if _DIGIT.search(plain):
            numbered = " ".join("0" if _DIGIT.search(word) else word for word in words)
            words = _NUMBERS.sub("0", numbered).split()
        terms.update([f"{side}{term}" for term in (*words, *map(" ".join, pairwise(words)))])
    return np.array([zlib.crc32(term.encode(errors="replace")) for term in terms], dtype=np.uint32)


def _signatures(terms: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Compute [rows, hashes] of MinHash. The share on which two rows agree estimates their weighted Jaccard.

    Args:
        terms: Those of every row, one row after another.
        sizes: [rows], how many each has.
    """
    rows = len(sizes)
    distinct, counts = np.unique(terms, return_counts=True)
    common = max(_COMMON_TERM_SHARE * rows, LARGE_FAMILY)
    rarity = np.log((rows + 1) / counts) / np.log(max((rows + 1) / common, 2))
    # A term that no other text has is often a name.
    weights = np.where(counts == 1, _UNIQUE_TERM_WEIGHT, rarity.clip(1e-3, 1)).astype(np.float32)
    salts, factors = np.random.default_rng(0).integers(2**32, size=(2, _HASHES), dtype=np.uint32) | 1
    starts = np.append(0, sizes.cumsum())
    signatures = np.empty((rows, _HASHES), np.uint16)
    for first in range(0, rows, _CHUNK_ROWS):
        bounds = starts[first : first + _CHUNK_ROWS + 1]
        own, places = np.unique(terms[bounds[0] : bounds[-1]], return_inverse=True)
        mixed = (own[:, None] ^ salts) * factors
        mixed = (mixed ^ (mixed >> 15)) * factors
        # An exponential race, which a term wins in proportion to its weight. The winner's time stands for it.
        times = -np.log((mixed.astype(np.float32) + 1) / 2**32) / weights[np.searchsorted(distinct, own), None]
        for row, (start, end) in enumerate(pairwise((bounds - bounds[0]).tolist()), first):
            signatures[row] = times[places[start:end]].min(0).view(np.uint32)
    return signatures


def connected(first: np.ndarray, second: np.ndarray, rows: int) -> np.ndarray:
    """Number the rows, equally for those that a chain of the links from `first` to `second` joins."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    return connected_components(coo_array((np.ones(len(first), bool), (first, second)), (rows, rows)), False)[1]


def similar(text_at: Callable[[int], Text], count: int) -> np.ndarray:
    """Number the texts, equally for those that a chain of near-duplicates joins."""
    terms, sizes = array("I"), np.empty(count, int)
    for index in range(count):
        own = terms_of(text_at(index))
        terms.frombytes(own.tobytes())
        sizes[index] = len(own)
    signatures = _signatures(np.frombuffer(terms, np.uint32), sizes)
    least = _NEAR_DUPLICATE_JACCARD * _HASHES
    families = np.arange(count)
    for start in range(0, _HASHES, _BAND):
        bands = np.ascontiguousarray(signatures[:, start : start + _BAND]).view(np.uint64)[:, 0]
        # Only neighbours within a bucket are compared, in an order that differs from band to band.
        order = np.lexsort((signatures[:, start - 1], bands))
        pairs = np.stack([order[:-1], order[1:]])[:, bands[order[:-1]] == bands[order[1:]]]
        pairs = pairs[:, families[pairs[0]] != families[pairs[1]]]
        for some in np.array_split(pairs, pairs.shape[1] // _COMPARED_PAIRS + 1, axis=1):
            links = some[:, (signatures[some[0]] == signatures[some[1]]).sum(1) >= least]
            if links.size:
                families = connected(families[links[0]], families[links[1]], count)[families]
    return np.unique(families, return_inverse=True)[1]


def members_of(families: np.ndarray, fewest: int) -> list[np.ndarray]:
    """List the row indexes of each family that has `fewest` rows or more."""
    order = np.argsort(families, kind="stable")
    _, starts, sizes = np.unique(families[order], return_index=True, return_counts=True)
    return [order[start : start + size] for start, size in zip(starts, sizes, strict=True) if size >= fewest]

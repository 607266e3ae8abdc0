"""A static export's novelty: how much likelier a text's tokens are in the language than in the training rows.

That is a likelihood ratio (Ren et al. 2019) of two unigram models. On a static table's narrow embeddings, the distance
that other models use lets most off-topic texts through.

Beside 36 intents of clinc150 this flagged 95% of Reddit comments, and that distance 6%.
"""

import numpy as np
from scipy import sparse
from tokenizers import Tokenizer

from ..base.folds import cross_fit, deal_folds
from ..base.texts import FEWEST_TEXTS
from ..stats.out_of_distribution import NOVEL_SHARE

_FOLDS = 10
_UNSEEN_COUNT = 0.1
_FIRST_RANK = 50


def _log_ranks(tokenizer: Tokenizer, size: int) -> np.ndarray:
    """Estimate each token's rarity in the language by Zipf's law, as a vocabulary starts with its commonest words."""
    is_word = np.zeros(size, bool)
    is_word[[id_ for token, id_ in tokenizer.get_vocab().items() if len(token) > 1 and token[1:].isalpha()]] = True
    return np.log(is_word.cumsum() + _FIRST_RANK)


def fit_surprise(
    counts: sparse.csr_matrix, tokenizer: Tokenizer, groups: np.ndarray | None, fits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fit each token's surprise to the training rows' [rows, tokens] of counts.

    Args:
        fits: [rows], flags for those that fit a label. Only their tokens count as usual.

    Returns:
        [tokens], whose mean over a text is its novelty, and the novelty that each row would have had, unseen.
    """
    rows, tokens = counts.shape
    ranks = _log_ranks(tokenizer, tokens)

    def surprise(known: sparse.csr_matrix) -> np.ndarray:
        having = known.getnnz(0)
        return -np.log((having * (having >= FEWEST_TEXTS) + _UNSEEN_COUNT) / known.shape[0]) - ranks

    alike = np.zeros(rows, int)
    folds = deal_folds(alike, _FOLDS, groups)
    if np.bincount(folds).max() > rows / 2:  # one group has most of the rows
        folds = deal_folds(alike, _FOLDS)
    lengths = (counts @ np.ones(tokens)).clip(min=1)
    raw = cross_fit(lambda held: counts[held] @ surprise(counts[~held & fits]), folds) / lengths
    usual, novel = np.quantile(raw[fits], [0.5, 1 - NOVEL_SHARE], method="higher")
    scale = max(novel - usual, 1e-3)
    return ((surprise(counts[fits]) - usual) / scale).astype(np.float32), (raw - usual) / scale

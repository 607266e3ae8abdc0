"""The order in which a project's texts are asked: herding's picks, with random rows among them."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from ..io.project_store import SPLIT, Store
from ..io.provenance import RANDOM
from .herding import herd
from .live_model import LiveModel

_RANDOM_STEP = 5  # one answer in this many is on a random row
_RESERVED_ROWS = 150  # by then the answers lie so close that no one of them leaves a hole
_FOCUS = 3  # the power on a text's rank by uncertainty
_UNSURE = 0.75


def _herded(model: LiveModel, is_settled: np.ndarray) -> Iterator[tuple[int, str]]:
    """Yield herding's picks, each with its reason.

    They ignore the first random rows. Otherwise no pick would fall near one, and a model that is refitted without
    that row would miss it: on intents, the score came out 18 to 25 points too low at 100 answers.
    """
    pool = model.space.pool
    reserved = min(_RESERVED_ROWS, len(is_settled) // _RANDOM_STEP)
    settled_in_pool = is_settled[pool]
    uncertainty = model.uncertainty(model.indexes >= reserved)
    ranks = np.sort(uncertainty).searchsorted(uncertainty) / len(pool)  # the share that the model is surer of
    for place in herd(model.space.kernel, ranks**_FOCUS, settled_in_pool, pool < reserved):
        index = int(pool[place])
        if ranks[place] < _UNSURE:
            yield index, "Typical of texts that have no answer yet"
        elif model.takes_several:
            yield index, "Unsure which labels apply"
        else:
            yield index, "Unsure between " + " and ".join(model.ranked(index)[:2])
        settled_in_pool |= is_settled[pool]


def texts_to_ask(store: Store, model: LiveModel | None, only_random: bool) -> Iterator[tuple[int, str]]:
    """Yield the texts' indexes, each with its reason, as if every one were answered before the next."""
    is_settled = np.zeros(len(store.texts), bool)
    is_settled[[store.index_of[key] for key, answer in store.answers.items() if answer.is_settled]] = True
    undone = store.undone_change()
    reasons = dict.fromkeys(undone.answers, "You took back your answer") if undone and len(undone.answers) == 1 else {}
    for key in sorted(key for key, answer in store.answers.items() if answer.kind == SPLIT and not only_random):
        reasons.setdefault(key, "You split its label")
    again = [(store.index_of[key], reason) for key, reason in reasons.items() if not is_settled[store.index_of[key]]]
    chosen = chain(again, _herded(model, is_settled) if model and not only_random else ())
    for asked, settled in enumerate(range(is_settled.sum(), len(is_settled))):
        drawn = int(is_settled.argmin())  # the first text that is not settled, and so the size of the random sample
        # Where the sample has fallen far behind, as after a new file, every other row is random.
        is_due = asked >= len(again) and drawn * _RANDOM_STEP <= settled and settled % 2 == 0
        index, reason = (drawn, RANDOM) if is_due else next(chosen, (drawn, RANDOM))
        is_settled[index] = True
        yield index, RANDOM if index == drawn else reason

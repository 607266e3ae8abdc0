"""The texts that a stock model is distilled on, and the others that check it."""

from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from ..base.errors import BertBlendError
from ..base.texts import Text
from ..inference.kept_rows import kept_rows, seen_keys
from ..inference.predictor import Predictor
from ..inference.scoring import rows_for
from ..io.options import ReadOptions
from ..io.reading import read_texts
from ..io.rows import LabelledRows
from ..io.splits import apart_from
from ..io.unlabelled import sample_unlabelled
from .settings import ExportSettings

_MOST_TEXTS = 50_000
_MOST_CHECKS = 5000
_FEWEST_CHECKS = 30
_HELD_SHARE = 0.15
_MOST_HELD = 500
_FEWEST_UNLABELLED = round(_FEWEST_CHECKS / _HELD_SHARE)


class StockRows(NamedTuple):
    training: list[Text]
    held: list[Text]  # kept out of the distillation, for the checks
    labelled: list[LabelledRows]  # the held texts with their labels, where they have any
    are_new: bool  # whether those are known to be new to the original too


def _held_count(rows: int) -> int:
    return min(max(round(_HELD_SHARE * rows), 1), _MOST_HELD)


def _all_texts(
    parts: list[LabelledRows | None], original: Predictor, settings: ExportSettings, held: list[LabelledRows]
) -> list[Text]:
    """Each once and in no telling order, without those that are held."""
    texts: Iterable[Text] = chain(*(chain(rows.texts(), rows.unlabelled) for rows in parts if rows))
    if settings.unlabelled is not None:
        options = ReadOptions(**settings.reading(), inherited=True)
        texts = chain(texts, read_texts(settings.unlabelled, options, original.config.get("columns")))
    return sample_unlabelled(texts, {key for rows in held for key in rows.keys}, _MOST_TEXTS).texts


def stock_rows(original: Predictor, settings: ExportSettings) -> StockRows:
    """The check gets rows that are new to the original where there are enough, and otherwise some training rows."""
    parts = ("train", "tuning", "certifying")
    train, *validation = (kept_rows(original.folder, name, original.task.name) for name in parts)
    given = None if settings.data is None else rows_for(original, settings.data, settings, "validation")
    from_names = original.results().get("from_names", False)
    knows_its_rows = train or from_names
    fresh = [apart_from(given, seen_keys(original.folder)).sample(_MOST_CHECKS)] if knows_its_rows and given else []
    labelled = max(fresh, [rows for rows in validation if rows], key=lambda parts: sum(map(len, parts)))
    are_new = sum(map(len, labelled)) >= _FEWEST_CHECKS
    if not are_new:
        pool = None if from_names else train or given  # the names are no rows to check with
        labelled = [pool.sample(_held_count(len(pool)))] if pool else []

    texts = _all_texts([None if from_names else train, given], original, settings, labelled)
    if (from_names or not labelled) and len(texts) < _FEWEST_UNLABELLED:
        cause = "was made from label names, and keeps no texts" if from_names else "keeps no rows"
        raise BertBlendError(
            f"--stock learns from texts, and {settings.model} {cause}. Give {_FEWEST_UNLABELLED} or more with "
            "`--unlabelled FILE`, such as the file that it was trained on."
            + (f" So far there are {len(texts):,} different ones." if texts else "")
        )
    if not texts:
        raise BertBlendError(
            f"{labelled[0].source} has too few rows to both teach and check with. Give more with --data."
        )
    if not labelled:
        count = _held_count(len(texts))
        return StockRows(texts[count:], texts[:count], [], are_new=False)
    return StockRows(texts, [text for rows in labelled for text in rows.texts()], labelled, are_new)

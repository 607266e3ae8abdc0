"""Reading the option `--min-recall`."""

from collections.abc import Iterable, Mapping, Sequence

from ..base.cautions import listed
from ..base.errors import BertBlendError
from ..base.tasks import task_of
from .spelling import clean_label

MinRecall = Mapping[object, float] | Sequence[str] | str | None


def parse_min_recall(given: MinRecall) -> dict[object, float] | None:
    """Return each label's floor, from a dict or from words such as `fraud=0.9`."""
    words = [given] if isinstance(given, str) else given or []
    pairs = given.items() if isinstance(given, Mapping) else [str(word).rpartition("=")[::2] for word in words]
    floors: dict[object, float] = {}
    for label, share in pairs:
        try:
            value = float(str(share).removesuffix("%")) / (100 if str(share).endswith("%") else 1)
        except ValueError:
            value = 0
        if not (str(label).strip() and 0 < value < 1):
            typed = f"{label}={share}".removeprefix("=")
            raise BertBlendError(
                f"--min-recall takes a label and a share between 0 and 1, as fraud=0.9, not {typed!r}."
            )
        floors[clean_label(label)] = value
    return floors or None


def check_floor_labels(labels: Iterable[object], task: str, names: Sequence[str]) -> None:
    if labels and not task_of(task).routes:
        raise BertBlendError("--min-recall is for labels, and this is a regression.")
    if unknown := [str(label) for label in labels if label not in names]:
        raise BertBlendError(
            f"--min-recall names {listed(unknown)}, which is not a label. There are {listed(names, 30)}."
        )

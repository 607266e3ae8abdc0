"""What a fit can refuse, or decline to use, before any work is done."""

from ..base.cautions import Caution
from ..base.errors import BertBlendError
from ..base.tasks import task_of
from ..base.texts import Text
from ..io.rows import LabelledRows
from ..io.unlabelled import Unlabelled
from .initial_model import check_encoder
from .settings import FitSettings

_FEWEST_TUNING_ROWS = 20  # for choosing a depth. A sixth of the rows is set aside, so it takes 120 in all
FEWEST_UNLABELLED = 50


def check_settings(settings: FitSettings, tuning: LabelledRows) -> None:
    """Refuse settings that cannot work, before any earlier run is cleared away."""
    if settings.max_layers == "auto" and len(tuning) < _FEWEST_TUNING_ROWS:
        raise BertBlendError("`--max-layers auto` needs 120 rows or more, or --validation rows. Give a number instead.")
    for name in settings.named_encoders:
        check_encoder(name)


def teachable_texts(
    unlabelled: Unlabelled, rows: LabelledRows, settings: FitSettings
) -> tuple[list[Text], list[Caution]]:
    """Return the texts to pseudo-label, and say why there are none if the user would expect some."""
    fewest = max(FEWEST_UNLABELLED, len(rows) // 4)
    distinct = len(unlabelled.texts)
    is_enough = distinct >= fewest
    has_one_row_a_label = len(set(rows.labels)) == len(rows) and task_of(rows.task).exclusive
    if settings.teachers and (unlabelled.machine or (is_enough and not has_one_row_a_label)):
        return unlabelled.texts, []
    if settings.teachers and is_enough:
        text = "No teacher was used: with only one row for each label, none can be held out to test one."
    elif is_enough and not settings.teacher:
        text = (
            f"{unlabelled.given:,} unlabelled rows were not used to teach it. Add `--teacher auto` to learn from them."
        )
    elif settings.teachers and (settings.teacher or unlabelled.given >= FEWEST_UNLABELLED):
        text = (
            f"No teacher was used: it takes {fewest:,} different unlabelled rows to help, and there are {distinct:,}."
        )
    else:
        return [], []
    return [], [Caution("untaught", text)]

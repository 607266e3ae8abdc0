"""What training returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from transformers import PreTrainedTokenizerBase

from ..base.cautions import Caution
from ..base.records import Results, TrainerSettings
from ..inference.predictor import Predictor
from ..modeling import BertBlendForSequenceClassification
from ..report.results import History, loss_curve, model_facts

if TYPE_CHECKING:
    from .planning import Plan


@dataclass
class Fitted:
    """A trained model, not yet calibrated, and how it came about."""

    model: BertBlendForSequenceClassification
    tokenizer: PreTrainedTokenizerBase
    settings: TrainerSettings
    history: History
    interrupted: bool
    cautions: list[Caution]
    facts: Results  # the parts of the results that only training knows
    source: str = ""  # the encoder's name or path
    plan: "Plan | None" = None
    head_rows: int | None = None  # that a frozen model learnt from, where they may be only a sample

    @property
    def is_fine_tuned(self) -> bool:
        return self.settings["steps"] > 0

    def predictor(self) -> Predictor:
        return Predictor.from_model(self.model, self.tokenizer)

    def results(self) -> Results:
        settings = self.settings.copy()
        settings.pop("rows", None)
        training = Results(settings=settings, loss_curve=loss_curve(self.history), interrupted=self.interrupted)
        return model_facts(self.model.config.to_dict()) | self.facts | training

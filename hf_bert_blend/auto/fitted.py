"""What training returns."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple

from transformers import PreTrainedTokenizerBase

from ..base.cautions import Caution
from ..base.records import Json, Results
from ..inference.predictor import Predictor
from ..modeling import BertBlendForSequenceClassification
from ..modeling.lower_states import LowerStates
from ..modeling.matmuls import forget_packed
from ..report.results import History, loss_curve, model_facts
from .encoding import Features
from .frozen_model import FrozenModel
from .schedule import Schedule


class Plan(NamedTuple):
    """All that is decided before fine-tuning."""

    features: Features
    frozen: FrozenModel
    schedule: Schedule
    lower_states: LowerStates  # which the model and its refits share, if the schedule freezes the lower layers
    cautions: list[Caution]


@dataclass
class Fitted:
    """A trained model, not yet calibrated, and how it came about."""

    model: BertBlendForSequenceClassification
    tokenizer: PreTrainedTokenizerBase
    settings: Json
    history: History
    interrupted: bool
    cautions: list[Caution]
    facts: Results  # the parts of the results that only training knows
    plan: Plan | None = None  # dropped once the model is scored, as its features take hundreds of megabytes
    head_rows: int | None = None  # that the trainer's own warm start learnt from, where nothing was fine-tuned

    @property
    def is_fine_tuned(self) -> bool:
        return self.settings["steps"] > 0

    @property
    def awaits_trial(self) -> bool:
        """Whether it is frozen only until copies have shown that its schedule pays."""
        return bool(self.plan and self.plan.schedule.epochs) and not self.is_fine_tuned

    def keeping_lower_states(self) -> AbstractContextManager[None]:
        """Let the model read its training rows from its upper layers on, where the lower ones were frozen."""
        return (self.made_from().lower_states if self.is_fine_tuned else LowerStates(0)).used_by(self.model)

    def drop_weights(self) -> None:
        """Free their memory now. The trainer's reference cycles would keep it until the next full collection."""
        forget_packed(self.model)
        for weight in self.model.parameters():
            weight.data = weight.new_empty(0)  # in place, as the optimiser holds them too

    def made_from(self) -> Plan:
        assert self.plan, "The plan has been dropped."
        return self.plan

    def predictor(self) -> Predictor:
        return Predictor.from_model(self.model, self.tokenizer)

    def results(self) -> Results:
        settings = self.settings.copy()
        settings.pop("rows", None)
        training = Results(settings=settings, loss_curve=loss_curve(self.history), interrupted=self.interrupted)
        return model_facts(self.model.config.to_dict()) | self.facts | training

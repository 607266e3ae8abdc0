from dataclasses import dataclass

from transformers import PreTrainedTokenizerBase

from ..cautions import Caution
from ..inference.predictor import Predictor
from ..installed import BertBlendForSequenceClassification
from ..records import Recipe, Results
from ..reporting.results import History, loss_curve, model_facts
from .planning import Plan


@dataclass
class Fitted:
    """A trained model, not yet calibrated, and how it came about."""

    model: BertBlendForSequenceClassification
    tokenizer: PreTrainedTokenizerBase
    recipe: Recipe
    history: History
    interrupted: bool
    cautions: list[Caution]
    facts: Results
    source: str = ""  # the encoder's name or path
    plan: Plan | None = None

    def predictor(self) -> Predictor:
        return Predictor.from_model(self.model, self.tokenizer)

    def results(self) -> Results:
        recipe = self.recipe.copy()
        recipe.pop("rows", None)
        training: Results = {
            "settings": recipe,
            "loss_curve": loss_curve(self.history),
            "interrupted": self.interrupted,
        }
        return model_facts(self.model.config.to_dict()) | self.facts | training

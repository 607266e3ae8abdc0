"""The options that decide a model."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any, cast

from ..base.errors import BertBlendError
from ..base.options import MIN_RECALL, TARGET, Device, Encoder, Epochs, Flag, Head, MaxLength, check_head
from ..base.records import Column, Json
from ..io.hub.revisions import Pinning, unpinned
from ..io.min_recall import MinRecall, parse_min_recall
from ..io.options import ReadSettings
from ..io.other_label import NONE_OF_THESE
from ..io.renaming import parse_renames
from ..io.spelling import clean_label
from ..stats.selective_prediction import DEFAULT_TARGET, check_target
from ..training.recipe import Recipe

EFFORTS = ("quick", "normal", "best")
LASTING_OPTIONS = (
    *("effort", "teacher", "head", "epochs", "learning_rate", "batch_size", "gradient_accumulation", "class_weights"),
    *("max_length", "max_layers", "seed", "training_arguments", "recipe", "other", "target_precision", "min_recall"),
    "dataset_name",
)
_TRAINER_NAMES = {
    "epochs": "num_train_epochs",
    "batch_size": "per_device_train_batch_size",
    "learning_rate": "learning_rate",
    "gradient_accumulation": "gradient_accumulation_steps",
}


def _encoder_name(encoder: str | Path) -> str:
    """Spell a folder in one way, so that a resumed run knows it for the same. A Hub id stays as given."""
    path = Path(encoder).expanduser()
    if path.is_dir():
        return str(path.resolve())
    if path.is_absolute() or len(Path(unpinned(encoder)[0]).parts) > 2 or str(encoder).startswith("."):
        raise BertBlendError(f"Cannot load the encoder {encoder}: there is no such folder.")
    return str(encoder)


@dataclass(kw_only=True)
class FitSettings(Pinning):
    """All that decides a model, apart from its rows. What is left as None follows from the rows and the encoder."""

    encoder: Encoder = None
    effort: Annotated[str, Flag("quick: the small encoder. normal: chosen among a few. best: however long.")] = "normal"
    teacher: Annotated[
        str | Path | Sequence[str | Path] | None,
        Flag("Who labels the unlabelled rows. Repeat it for several.", list[str], metavar="auto|none|NAME"),
    ] = None
    head: Head = "blend"
    epochs: Epochs = None
    learning_rate: Annotated[float | None, Flag("Without it, follows the encoder's width.")] = None
    batch_size: Annotated[int | None, Flag("Rows in a batch, for each process.")] = None
    gradient_accumulation: Annotated[int | None, Flag("Batches in a step.")] = None
    class_weights: Annotated[str | None, Flag("`balanced` makes every label count alike.")] = None
    max_length: MaxLength = None
    max_layers: Annotated[int | str | None, Flag("Distil into a shorter encoder.", str, metavar="N|auto")] = None
    seed: Annotated[int, Flag("Decides the split and the training.")] = 0
    training_arguments: Mapping[str, object] | None = None  # overrides fields of `BertBlendTrainingArguments`
    recipe: Recipe | None = None  # switches parts of the default off
    is_update = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.recipe, Recipe | None):
            raise BertBlendError(f"recipe must be a Recipe, such as Recipe(finalists=3), not {self.recipe!r}.")
        self.encoder = _encoder_name(self.encoder) if self.encoder else None
        if self.effort not in EFFORTS:
            raise BertBlendError(f"--effort must be one of {', '.join(EFFORTS)}, not {self.effort!r}.")
        named = [self.teacher] if isinstance(self.teacher, str | Path) else self.teacher or []
        self.teacher = [str(name) if name in ("auto", "none") else _encoder_name(name) for name in named] or None
        if "none" in named and len(named) > 1:
            raise BertBlendError("`--teacher none` cannot go with another teacher.")
        check_head(self.head)
        if not 0 <= self.seed < 2**32:
            raise BertBlendError(f"--seed must be from 0 to {2**32 - 1}, not {self.seed}.")
        if self.class_weights not in (None, "balanced"):
            raise BertBlendError(f"--class-weights can only be balanced, not {self.class_weights!r}.")
        if self.epochs == 0 and self.head != "blend":
            raise BertBlendError(f"`--epochs 0` gives the warm start alone, which only `blend` has, not `{self.head}`.")
        for name in _TRAINER_NAMES:
            value = getattr(self, name)
            if value is not None and not (0 < value < math.inf or (name == "epochs" and value == 0)):
                raise BertBlendError(f"--{name.replace('_', '-')} must be a positive number, not {value}.")
        if self.max_length is not None and self.max_length < 8:
            raise BertBlendError(f"--max-length must be 8 or more, not {self.max_length}.")
        if self.max_layers not in (None, "auto"):
            if not (str(self.max_layers).isdecimal() and int(str(self.max_layers)) > 0):
                raise BertBlendError(f"--max-layers must be a positive number or auto, not {self.max_layers!r}.")
            self.max_layers = int(str(self.max_layers))

    @property
    def full_recipe(self) -> Recipe:
        """The recipe or the default one, with any logit adjustment that `training_arguments` gives."""
        recipe = self.recipe or Recipe()
        adjustment = (self.training_arguments or {}).get("logit_adjustment", recipe.logit_adjustment)
        return replace(recipe, logit_adjustment=cast(float, adjustment))

    @property
    def names_encoder(self) -> bool:
        """Whether the encoder is the user's own choice."""
        return bool(self.encoder)

    @property
    def chooses_encoder(self) -> bool:
        """Whether there is an encoder selection."""
        return not self.encoder and self.effort != "quick"

    @property
    def starts_from_the_probe(self) -> bool:
        """Whether the head is the plan's probe, and not one that the trainer starts in its own way."""
        return self.head == "blend" and not {"warm_start", "last_layer_only"} & set(self.for_trainer())

    @property
    def stays_frozen(self) -> bool:
        return self.for_trainer().get("num_train_epochs") == 0

    @property
    def needs_fine_tuning(self) -> bool:
        """Whether a frozen encoder could not be the model that is asked for."""
        return bool(self.max_layers) or self.head != "blend"

    @property
    def asks_for_fine_tuning(self) -> bool:
        """Whether it needs fine-tuning, or has a setting that only fine-tuning uses, such as a learning rate."""
        return self.needs_fine_tuning or bool(set(self.for_trainer()) - {"seed", "class_weights", "logit_adjustment"})

    @property
    def expects_fine_tuning(self) -> bool:
        """Whether it asks for fine-tuning, or implies it by naming an encoder or another effort."""
        return self.asks_for_fine_tuning or self.names_encoder or self.effort != "normal"

    @property
    def teachers(self) -> list[str]:
        """`auto` stands for the language's candidates. A named encoder, or a quick run, gets none unasked."""
        named = cast(list[str], self.teacher) or ([] if self.names_encoder or self.effort == "quick" else ["auto"])
        return [name for name in named if name != "none"]

    def tries(self, candidate: str) -> bool:
        """Say whether a candidate encoder takes part in this run."""
        return True

    @property
    def named_encoders(self) -> list[str]:
        return [str(name) for name in (self.encoder, *self.teachers) if name not in (None, "auto")]

    @property
    def most_unlabelled(self) -> int:
        """This bounds the time and the memory."""
        return 30_000 if self.effort == "best" else 10_000

    def for_trainer(self) -> dict[str, object]:
        """Return the settings that were given, under the names of `BertBlendTrainingArguments`."""
        names = {**_TRAINER_NAMES, "class_weights": "class_weights", "seed": "seed"}
        given = {theirs: getattr(self, ours) for ours, theirs in names.items() if getattr(self, ours) is not None}
        return given | dict(self.training_arguments or {})

    def for_frozen_model(self) -> "FitSettings":
        """Return these settings without any that would fine-tune the encoder or replace the ensemble as its head."""
        dropped = ("warm_start", "last_layer_only", "max_steps")
        kept = {name: value for name, value in (self.training_arguments or {}).items() if name not in dropped}
        return replace(self, head="blend", max_layers=None, training_arguments=kept)

    def record(self) -> dict[str, object]:
        """Return the settings that a resumed run must have in common with its start."""
        record = {
            field.name: getattr(self, field.name)
            for field in fields(FitSettings)
            if field.name not in ("recipe", "revision")
        }
        return record | (self.recipe.changes() if self.recipe else {})


@dataclass(kw_only=True)
class ClassifierSettings(ReadSettings, FitSettings):
    """`TextClassifier`'s parameters, checked. `train` takes the same."""

    names: Annotated[object, Flag("A label on each line, and a description if you like.", str, metavar="FILE")] = None
    other: Annotated[
        Any, Flag("The answer for a text that fits no label. No row need have it.", str, metavar="LABEL")
    ] = None
    target_precision: Annotated[float, TARGET] = DEFAULT_TARGET
    min_recall: Annotated[MinRecall, MIN_RECALL] = None
    group: Annotated[Column | None, Flag("Rows with one value in this column share a fold.", str, metavar="COL")] = None
    rename: Annotated[
        Any, Flag("Rename a label, or merge it into another. Repeat it for several.", list[str], metavar="OLD=NEW")
    ] = None
    dataset_name: Annotated[str | None, Flag("What the model card calls the data.")] = None
    device: Device = None

    def __post_init__(self) -> None:
        ReadSettings.__post_init__(self)
        FitSettings.__post_init__(self)
        check_target(self.target_precision)
        self.min_recall = parse_min_recall(self.min_recall)
        self.rename = parse_renames(self.rename)
        if self.other is not None:
            if not isinstance(self.other, str | int | float) or not clean_label(str(self.other)):
                raise BertBlendError(f"--other must be a label, such as {NONE_OF_THESE!r}, not {self.other!r}.")
            self.other = clean_label(str(self.other))

    def lasting_options(self) -> Json:
        """Return the options that an update of the model keeps, unless it is given others."""
        options = {name: getattr(self, name) for name in LASTING_OPTIONS}
        return options | {"recipe": self.recipe and self.recipe.changes(), "keeps_choice": not self.names_encoder}


@dataclass(kw_only=True)
class UpdateSettings(ClassifierSettings):
    """An update's, whose `encoder` is the earlier model's."""

    keeps_choice: bool = False  # the user never named it, so the rules of a run without `encoder` still hold
    runners_up: Sequence[str] | None = None  # the finalists that its encoder beat, where that choice still stands

    is_update = True

    @property
    def names_encoder(self) -> bool:
        return not self.keeps_choice

    def tries(self, candidate: str) -> bool:
        """Unless teachers are asked for, the earlier run's choice stands, and only its finalists teach."""
        return bool(self.teacher) or self.runners_up is None or candidate in self.runners_up

    def lasting_options(self) -> Json:
        return super().lasting_options() | {"runners_up": self.runners_up}

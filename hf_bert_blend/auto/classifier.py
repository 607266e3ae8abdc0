"""`TextClassifier`: the one way that a model is fitted, calibrated and scored."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import r2_score
from sklearn.utils import RegressorTags, Tags, estimator_html_repr
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from ..base.cautions import listed
from ..base.devices import on_device
from ..base.errors import BertBlendError
from ..base.progress import Callback, reporting_to
from ..base.quiet import quiet_libraries
from ..base.records import Column
from ..base.tasks import Answers
from ..inference.backends import moved_to_cpu
from ..inference.predictor import Predictor
from ..io.array_labels import as_list, parse_labels, typed
from ..io.arrays import (
    are_texts,
    check_has_texts,
    check_length,
    column_of,
    is_table,
    read_companion,
    read_training_rows,
    texts_in,
)
from ..io.machine_rows import with_columns
from ..io.min_recall import MinRecall
from ..io.options import REGRESSION, Chosen, ReadOptions
from ..io.renaming import with_new_names
from ..io.storage.folder import REPORT, holds_model, read_results
from ..io.storage.replacing import check_model_output, copy_model, explained_write_errors, replacing
from ..io.storage.runs import check_same_rows
from ..report.notebook import inline_report
from ..report.terminal import is_main_process, note, printing
from ..report.uploading import push_folder
from ..report.verdict import summary_lines
from ..stats.selective_prediction import DEFAULT_TARGET, target_of
from ..training.recipe import Recipe
from .processes import Processes
from .run_context import RunContext
from .settings import ClassifierSettings
from .trained_model import TrainedModel
from .training_data import TrainingData, prepare_training_data
from .update import changed_options, prepare_update


def _gives_probabilities(classifier: "TextClassifier") -> bool:
    if hasattr(classifier, "predictor_"):
        return classifier.predictor_.task.has_classes
    return classifier.task != REGRESSION


def _object_array(values: Sequence[object]) -> np.ndarray:
    """Make an array of one dimension, even where the values are lists of one length."""
    return np.fromiter(values, dtype=object, count=len(values))


class TextClassifier(ClassifierMixin, BaseEstimator):
    """A text classifier that chooses its encoder, calibrates itself and says how good it is.

    It is a scikit-learn estimator, and its parameters are the options of `bert-blend train`. What is left as None
    follows from the rows and the encoder.

    Args:
        encoder: A Hub id or a folder, one of ours too. Without it, a few are tried.
        revision: A branch, a tag or a commit of that Hub id.
        effort: "quick" takes the language's small encoder, "normal" chooses among a few, and "best" among more.
        teacher: What pseudo-labels the unlabelled texts: "auto", "none", an encoder, or a list of encoders.
        head: "blend", "pooler", "blend_cnn", "text_cnn" or "article_cnn".
        epochs: Of fine-tuning. 0 leaves the encoder frozen, and takes seconds.
        learning_rate: The encoder's peak rate.
        batch_size: Rows in a batch, for each process.
        gradient_accumulation: Batches in a step.
        class_weights: "balanced" makes every label count alike.
        max_length: The tokens that are read of a text, in windows if the encoder fits fewer.
        max_layers: Distil into this many layers or, with "auto", into the fewest that lose little.
        seed: Decides the folds and the training.
        training_arguments: Overrides fields of `BertBlendTrainingArguments`.
        recipe: A `Recipe`, which switches parts of the default off.
        names: Label names to learn from, with few labelled rows or none: a list, a dict of descriptions, or a file.
        other: The answer for a text that fits no label, such as "none of these". No row need have it. Any that do set
            the boundary, and are not learnt as a topic.
        task: "single_label", "multi_label" or "regression". Give it for a regression on whole numbers, and so that
            scikit-learn takes a regression for one.
        target_precision: The share of the `auto` answers that must be right.
        min_recall: Such as `{"fraud": 0.9}`: the share of a label's rows that must get it or go to review.
        group: A column of a table or a file, which does what `fit`'s `groups` does.
        rename: Such as `{"refunds": "refund"}`: labels to rename or merge, here and in any file that is scored later.
        text, text_pair, label: Columns of a table or a file, by name or by position from 1. Several `text` columns
            are joined.
        label_sep, missing_label, people, sheet, delimiter, encoding, header: How to read it, as for `read_dataset`.
        dataset_name: What the model card calls the data.
        device: "cpu", "cuda" or "mps". Without it, the fastest there is.
        callbacks: Each `Callback` is told the notes and the progress of a fit.
        verbose: Print those on standard error.

    Attributes:
        classes_: The labels, in the order of `predict_proba`'s columns. A regression has none.
        results_: The scores, the calibration and the cautions, as `results.json` holds them.
        predictor_: A `Predictor`, which also gives each answer's routing decision, novelty and reasons.
    """

    def __init__(
        self,
        *,
        encoder: str | Path | None = None,
        revision: str | None = None,
        effort: str = "normal",
        teacher: str | Path | Sequence[str | Path] | None = None,
        head: str = "blend",
        epochs: float | None = None,
        learning_rate: float | None = None,
        batch_size: int | None = None,
        gradient_accumulation: int | None = None,
        class_weights: str | None = None,
        max_length: int | None = None,
        max_layers: int | str | None = None,
        seed: int = 0,
        training_arguments: Mapping[str, object] | None = None,
        recipe: Recipe | None = None,
        names: object = None,
        other: Any = None,
        task: str | None = None,
        target_precision: float = DEFAULT_TARGET,
        min_recall: MinRecall = None,
        group: Column | None = None,
        rename: Mapping[Any, Any] | Sequence[str] | None = None,
        text: Chosen = None,
        text_pair: Column | None = None,
        label: Chosen = None,
        label_sep: str | None = None,
        missing_label: Any = None,
        people: str | Sequence[str] | None = None,
        sheet: str | int | None = None,
        delimiter: str | None = None,
        encoding: str | None = None,
        header: bool | None = None,
        dataset_name: str | None = None,
        device: str | None = None,
        callbacks: Sequence[Callback] | None = None,
        verbose: bool = False,
    ) -> None:
        self.encoder = encoder
        self.revision = revision
        self.effort = effort
        self.teacher = teacher
        self.head = head
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.gradient_accumulation = gradient_accumulation
        self.class_weights = class_weights
        self.max_length = max_length
        self.max_layers = max_layers
        self.seed = seed
        self.training_arguments = training_arguments
        self.recipe = recipe
        self.names = names
        self.other = other
        self.task = task
        self.target_precision = target_precision
        self.min_recall = min_recall
        self.group = group
        self.rename = rename
        self.text = text
        self.text_pair = text_pair
        self.label = label
        self.label_sep = label_sep
        self.missing_label = missing_label
        self.people = people
        self.sheet = sheet
        self.delimiter = delimiter
        self.encoding = encoding
        self.header = header
        self.dataset_name = dataset_name
        self.device = device
        self.callbacks = callbacks
        self.verbose = verbose

    def _settings(self) -> ClassifierSettings:
        values = {field.name: getattr(self, field.name) for field in fields(ClassifierSettings)}
        # A search's grid may hold NumPy's numbers, which JSON does not take.
        return ClassifierSettings(**{k: v.item() if isinstance(v, np.generic) else v for k, v in values.items()})

    def fit(
        self,
        X: Any,
        y: Any = None,
        unlabelled: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        machine_labels: Any = None,
        validation: Any = None,
        test: Any = None,
        checkpoints: Path | None = None,
    ) -> Self:
        """Train on every labelled row, and calibrate and score the model out of fold. Only a cache is written.

        Args:
            X: [rows] of texts or [rows, 2] of pairs, as a list, a Series or an array; or a DataFrame or a `Dataset`.
                Without `y`, anything that `read_dataset` takes, which then holds the labels too.
            y: [rows] of labels of any one type, of lists of labels, or of numbers; [rows, labels] of 0s and 1s, or of
                probabilities; or the name of a column of `X`. None or NaN marks a row as unlabelled.
            unlabelled: More texts to learn from, in any form that `X` takes.
            sample_weight: [rows]: how much each counts in training. Scores are not weighted. Like `groups`, it may
                name a column of `X`.
            groups: [rows]: those with one value, such as a customer's, are never on both sides of a fold. Nor are
                near-duplicates, which are found without it.
            machine_labels: `(X, y)`, sources or a column's name, as labelled by an LLM or a rule. They train the
                model as far as `y` bears them out, and never score it.
            validation: `(X, y)` or a source. It certifies the routing threshold, which is otherwise an estimate.
            test: `(X, y)` or a source. It gives the scores, in place of the out-of-fold predictions.
            checkpoints: A folder for them. The fit carries on from any that are there, and refuses those of other rows
                or parameters.

        Returns:
            The classifier itself.
        """
        return self._fit(None, X, y, unlabelled, sample_weight, groups, machine_labels, validation, test, checkpoints)

    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        unlabelled: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        machine_labels: Any = None,
        validation: Any = None,
        test: Any = None,
        checkpoints: Path | None = None,
        classes: Any = None,
    ) -> Self:
        """Learn new rows, which may have new labels, and keep what the model knows. Before any fit, this is `fit`.

        The arguments are those of `fit`, for the new rows alone. `results_["against"]` compares the result with the
        model before. Parameters that have been set since that was fitted or loaded apply, and the others are its own.

        Args:
            classes: Ignored. scikit-learn passes it, since its own estimators cannot gain a label.
        """
        arguments = X, y, unlabelled, sample_weight, groups, machine_labels, validation, test, checkpoints
        if not hasattr(self, "predictor_"):
            return self._fit(None, *arguments)
        if not self._trained:
            return self._fit(self.predictor_, *arguments)
        with on_device(self.device), self._trained.written(checkpoints) as folder:
            return self._fit(Predictor.from_pretrained(folder), *arguments)

    def _fit(
        self,
        earlier: Predictor | None,
        X: Any,
        y: Any,
        unlabelled: Any,
        sample_weight: Any,
        groups: Any,
        machine_labels: Any,
        validation: Any,
        test: Any,
        checkpoints: Path | None,
    ) -> Self:
        settings = self._settings()
        if not isinstance(self.callbacks or [], list | tuple) or not all(
            isinstance(c, Callback) for c in self.callbacks or ()
        ):
            raise BertBlendError("callbacks must be a list of instances of a subclass of `Callback`.")
        callbacks = reporting_to(*self.callbacks or ())
        with on_device(settings.device), printing(self.verbose), callbacks:
            context = RunContext(Processes(), None if checkpoints is None else Path(checkpoints))
            options = ReadOptions(**settings.reading())
            if earlier:
                options.task = options.task or earlier.task.name
                options.label_sep = options.label_sep or earlier.columns.get("label_sep")
            # With label names, or like an earlier model's rows, a source is read later.
            is_read_later = y is None and not are_texts(X) if earlier else settings.names is not None
            rows, label_values = read_training_rows(
                X, y, options, sample_weight, groups, is_read_later, earlier.labels if earlier else ()
            )
            if isinstance(machine_labels, str) and is_table(X):
                machine_labels = with_columns(machine_labels, X, options)
            given = {"test": test, "validation": validation, "machine_labels": machine_labels}
            companions = {name: read_companion(source, rows, options) for name, source in given.items()}
            if earlier:
                changed = changed_options(self.get_params(deep=False), self._fitted_params)
                data, settings = prepare_update(earlier, settings, changed, rows, unlabelled=unlabelled, **companions)
                known = dict(zip(earlier.labels, getattr(self, "classes_", np.zeros(0)).tolist(), strict=False))
                label_values = known | dict(label_values)
            else:
                data = prepare_training_data(rows, unlabelled=unlabelled, settings=settings, **companions)
            if folder := context.checkpoints:
                identity = data.identity(settings, context.processes.count)
                context.processes.on_main(lambda: check_same_rows(identity, folder))
            return self.fit_prepared(data, settings, context, label_values)

    def fit_prepared(
        self, data: TrainingData, settings: ClassifierSettings, context: RunContext, label_values: Mapping[str, object]
    ) -> Self:
        """Fit to rows that have been read and split, as by `train`. `label_values` are the user's own, by name."""
        with quiet_libraries():
            self._trained: TrainedModel | None = TrainedModel.train(data, settings, context)
        typed_other = {} if self.other is None else {str(settings.other): self.other}
        self._adopt(self._trained.predictor(), typed_other | dict(label_values))
        return self

    def _adopt(self, predictor: Predictor, label_values: Mapping[str, object]) -> None:
        self.predictor_ = predictor
        self._fitted_params = self.get_params(deep=False)
        self.results_ = predictor.results()
        if hasattr(self, "classes_"):
            del self.classes_
        if predictor.task.has_classes:
            # `other` need not be of the labels' type.
            own = len(predictor.labels) - (predictor.other is not None)
            saved = [
                *typed(predictor.labels[:own], predictor.columns),
                *typed(predictor.labels[own:], predictor.columns),
            ]
            values = [label_values.get(name, value) for name, value in zip(predictor.labels, saved, strict=True)]
            is_simple = all(type(value) in (bool, int, float) for value in values)
            self.classes_: np.ndarray = np.array(values) if is_simple else _object_array(values)

    def _answers(self, X: Any) -> Answers:
        check_is_fitted(self)
        if isinstance(X, str | os.PathLike):
            raise BertBlendError(
                "X must hold a text for each row. For one text, give [text]; for a file, predict_file."
            )
        if is_table(X):
            options = ReadOptions(text=self.text, text_pair=self.text_pair, inherited=True)
            X = texts_in(X, options, self.predictor_.config.get("columns"))[0] if len(X) else []
        check_has_texts(items := as_list(X))
        return self.predictor_.answers(self.predictor_.logits(self.predictor_.as_texts(items)))

    def predict(self, X: Any) -> np.ndarray:
        """Return [rows] of labels or numbers, in the type that `fit` was given. A blank is read as an empty text.

        For multi-label, [rows] of lists of labels or, if `fit` was given a matrix, [rows, labels] of 0s and 1s.
        """
        predicted = self._answers(X).predicted
        task = self.predictor_.task
        if not task.has_classes:
            return predicted
        if task.exclusive:
            return self.classes_[predicted]
        if (self.predictor_.config.get("columns") or {}).get("label_matrix"):
            return predicted.astype(int)
        return _object_array([self.classes_[row].tolist() for row in predicted])

    @available_if(_gives_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return [rows, labels] of calibrated probabilities, in the order of `classes_`."""
        return self._answers(X).scores

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on the labelled rows, or R² for a regression. A multi-label row must be wholly right."""
        predicted = self._answers(X).predicted
        task = self.predictor_.task
        trained_on = self.predictor_.config.get("columns") or {}
        renames = trained_on.get("renames", {})
        separator = (self.label_sep or trained_on.get("label_sep")) if task.takes_several else None
        missing = trained_on.get("missing_labels") if self.missing_label is None else self.missing_label
        options = ReadOptions(task=task.name, label_sep=separator, missing_label=missing)
        given = parse_labels(column_of(X, y, "y"), options, self.predictor_.labels)
        check_length("y", given.labels, len(predicted))
        labels = [with_new_names(task, label, renames) for label in given.labels if label is not None]
        given_names = [renames.get(name, name) for name in given.names]
        if task.has_classes and given_names and not set(given_names) & set(self.predictor_.labels):
            raise BertBlendError(
                f"y has {listed(given_names, 3)}, and none of the model's labels, {listed(self.predictor_.labels, 3)}. "
                "For a `ClassLabel` column, give its name as y."
            )
        if (other := self.predictor_.other) is not None:
            labels = [label if label in self.predictor_.labels else other for label in labels]
        names = list(dict.fromkeys([*self.predictor_.labels, *given_names]))
        has_label = np.array([label is not None for label in given.labels])
        targets = task.targets(labels, names)
        predicted = task.widened(predicted[has_label], len(names))
        weights = None if sample_weight is None else np.asarray(sample_weight)[has_label]
        if not task.has_classes:
            return float(r2_score(targets, predicted, sample_weight=weights))
        return float(np.average(task.correct(predicted, targets), weights=weights))

    @classmethod
    def from_pretrained(cls, model: str | Path, *, device: str | None = None, **hub_options: Any) -> Self:
        """Open a trained folder or an ONNX export of any release, or one on the Hub.

        Args:
            hub_options: Such as `revision` and `token`; or `target_precision`, to route to another target.
        """
        predictor = Predictor.from_pretrained(model, device=device, **hub_options)
        target = target_of(predictor.routing)
        config = predictor.config
        classifier = cls(
            encoder=config.get("encoder_name"), head=config["head"], target_precision=target, device=device
        )
        classifier.task = None if predictor.task.exclusive else predictor.task.name
        classifier.other = predictor.other
        classifier._trained = None
        classifier._adopt(predictor, {})
        return classifier

    def save_pretrained(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Write the folder that `bert-blend train` writes, report included. A crash leaves any earlier model whole.

        Args:
            overwrite: Replace another model that is there. A folder that is not one of ours is always refused.
        """
        check_is_fitted(self)
        if not is_main_process():
            return
        folder = Path(folder).expanduser()
        is_saved_already = holds_model(folder) and read_results(folder) == self.results_
        check_model_output(folder, overwrite or is_saved_already)
        with quiet_libraries(), explained_write_errors(folder), replacing(folder, note) as staging:
            if self._trained:
                self._trained.write(staging, folder.absolute().name)
            elif source := self.predictor_.folder:
                copy_model(source, staging)
            else:
                raise BertBlendError("The folder that this model was loaded from has been replaced or removed since.")

    def push_to_hub(self, repo_id: str, *, private: bool = True, token: str | None = None) -> str:
        """Upload the model, its card and its scores, and never your rows or the report. Returns the repo's address."""
        check_is_fitted(self)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as parent:
            self.save_pretrained(folder := Path(parent, "model"))
            return push_folder(folder, repo_id, private, token)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return moved_to_cpu(state, trained.fitted.model) if (trained := state.get("_trained")) else state

    def _report_page(self) -> str | None:
        if self._trained:
            return self._trained.page()
        folder = self.predictor_.folder
        page = folder / REPORT / "index.html" if folder else None
        return page.read_text(encoding="utf-8") if page and page.exists() else None

    def _repr_html_(self) -> str:
        if not hasattr(self, "predictor_"):
            return estimator_html_repr(self)
        return inline_report(repr(self), self.results_, self._report_page())

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        lines = summary_lines(self.results_) if hasattr(self, "predictor_") else []
        return {"text/plain": "\n".join([repr(self), *lines]), "text/html": self._repr_html_()}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.one_d_array = tags.input_tags.string = tags.input_tags.allow_nan = True
        tags.input_tags.two_d_array = False
        tags.classifier_tags.multi_label = True
        if self.task == REGRESSION:
            tags.estimator_type = "regressor"
            tags.classifier_tags = None
            tags.regressor_tags = RegressorTags()
        return tags

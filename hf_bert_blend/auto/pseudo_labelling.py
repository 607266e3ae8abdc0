"""Pseudo-labelling: an ensemble of teachers gives soft labels to the unlabelled texts.

A frozen student then learns them in `self_training`, and a fine-tuned one in `fine_tuning`.

All logits are [rows, outputs], standardised and with the prior, as a probe gives them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import compress

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..base.progress import in_steps
from ..base.recipe import current_recipe
from ..base.records import TeacherResult
from ..base.texts import Text
from ..io.rows import LabelledRows
from ..training.linear_probe import Probe, chunked
from ..training.stacking import stack, stacking_weights
from ..training.targets import Targets
from .encoder_selection import EncoderSelection, ProbedEncoder, shareable
from .fine_tuning import fine_tune
from .fitted import Fitted
from .initial_model import initial_model
from .probe_data import ProbeData
from .run_context import RunContext
from .self_training import self_train
from .settings import FitSettings

_MOST_HELD_ROWS = 500


@dataclass
class PseudoLabels:
    texts: list[Text]  # those to fine-tune on. There are none where the mix of labels is far off
    logits: Tensor  # theirs
    used: set[Text]  # the texts that trained the encoder or, failing that, the head
    held_rows: Tensor  # [held]: indexes in the probe's data of rows that the teacher answered unseen
    held_logits: Tensor  # its answers to those
    teachers: list[TeacherResult]
    sources: list[str]  # the teachers' names or paths


def _on_topic(labelled: Tensor, unlabelled: Tensor) -> Tensor:
    """[unlabelled rows]: which are as near to a labelled row as nearly all labelled rows are to another.

    Both arguments are [rows, layers, 2, hidden].
    """
    quantile = current_recipe().off_topic_quantile
    if quantile is None:
        return torch.ones(len(unlabelled), dtype=torch.bool)
    centre = labelled[:, -1, 1].float().mean(0)
    known = F.normalize(labelled[:, -1, 1].float() - centre)
    new = F.normalize(unlabelled[:, -1, 1].float() - centre)
    usual = (known @ known.T).fill_diagonal_(-1).amax(1).quantile(quantile)
    return chunked(lambda part: (part @ known.T).amax(1), new) >= usual


def _in_proportion(data: ProbeData, logits: Tensor) -> Tensor:
    """[unlabelled rows]: which to keep, so that no label grows far more than the typical one."""
    outputs = logits.shape[1]
    labels = data.objective.strata(data.targets.values)
    pseudo_labels = data.objective.strata(logits)
    sizes = labels.bincount(minlength=outputs)
    growth = 1 + pseudo_labels.bincount(minlength=outputs) / sizes.clamp(min=1)
    quota = (current_recipe().max_label_growth * growth[labels].median() - 1) * sizes
    rank_in_label = F.one_hot(pseudo_labels, outputs).cumsum(0).gather(1, pseudo_labels[:, None])[:, 0]
    kept = rank_in_label <= quota[pseudo_labels]
    # Where the mix is far off, the few rows that the teacher gives to the other labels are mostly its mistakes.
    return kept & (kept.float().mean() >= 0.5)


def teach(
    student: ProbedEncoder,
    teachers: list[ProbedEncoder],
    layers_of: Callable[[ProbedEncoder], Tensor],
    targets: Targets,
    data: ProbeData,
) -> tuple[Probe, Tensor, Tensor]:
    """All of frozen pseudo-labelling that reads a label. Each fold of cross-validation calls it too.

    Args:
        teachers: The best first. The student may be among them.
        layers_of: An encoder's features for the rows of `targets`, and then for the unlabelled texts.

    Returns:
        The student's new probe, the [rows, outputs] of logits that it learnt, and the teachers' weights.
    """
    prior = student.probe.prior_logits
    is_exclusive = data.task.exclusive
    best = teachers[0]
    # The best teacher reads last, since its features are needed again and only one teacher's are held.
    members = [chunked(teacher.probe, layers_of(teacher)) for teacher in reversed(teachers)][::-1]
    held = [teacher.probe.held_out.logits for teacher in teachers]
    weights = stacking_weights(held, targets[student.probe.held_out.rows], prior, data.objective)
    logits = stack(members, weights, prior)

    probe = self_train(best.probe, layers_of(best), logits, targets, is_exclusive)
    if is_exclusive:
        logits = (logits + chunked(probe, layers_of(best))) / 2
    if best is not student:
        probe = self_train(student.probe, layers_of(student), logits, targets, is_exclusive)
    return probe, logits, weights


def pseudo_label(
    selection: EncoderSelection,
    student: ProbedEncoder,
    teachers: list[ProbedEncoder],
    texts: list[Text],
    fine_tunes: bool,
) -> tuple[PseudoLabels | None, Probe]:
    """Label `texts` with the stacked probes of frozen encoders.

    Args:
        student: The encoder that will be shipped.
        teachers: The best first. The student may be among them.
        fine_tunes: Whether the student's encoder will train on the result, and not only its head.

    Returns:
        The pseudo-labels, or None if no text is on topic, and the student's probe once it has learnt them.
    """
    data = selection.data
    unlabelled_layers = selection.layers(student, texts)
    is_on_topic = _on_topic(student.layers, unlabelled_layers)
    texts = list(compress(texts, is_on_topic))
    if not texts:
        return None, student.probe
    student_layers = torch.cat([student.layers, unlabelled_layers[is_on_topic]])
    del unlabelled_layers

    @lru_cache(maxsize=1)
    def layers_of(teacher: ProbedEncoder) -> Tensor:
        found = student_layers if teacher is student else torch.cat([teacher.layers, selection.layers(teacher, texts)])
        teacher.unlabelled = found[len(data.texts) :][: current_recipe().cross_validated_texts].clone()
        return found

    probe, logits, weights = teach(student, teachers, layers_of, data.targets, data)
    logits = logits[len(data.texts) :]
    # A head is not swayed by the mix of labels, but an encoder that is fine-tuned is.
    kept = _in_proportion(data, logits) if fine_tunes else torch.ones(len(texts), dtype=torch.bool)
    pseudo_labels = PseudoLabels(
        texts=list(compress(texts, kept)),
        logits=logits[kept],
        used=set(compress(texts, kept)) or set(texts),
        held_rows=student.probe.held_out.rows,
        held_logits=stack([teacher.probe.held_out.logits for teacher in teachers], weights, student.probe.prior_logits),
        teachers=[
            TeacherResult(name=teacher.result["name"], weight=weight, fine_tuned=False)
            for teacher, weight in zip(teachers, weights.tolist(), strict=True)
        ],
        sources=[teacher.source for teacher in teachers],
    )
    return pseudo_labels, probe


def with_fine_tuned_teacher(
    name: str, frozen: PseudoLabels, data: ProbeData, tuning: LabelledRows, settings: FitSettings, context: RunContext
) -> tuple[Fitted, PseudoLabels]:
    """Fine-tune the encoder `name` on most of the labelled rows, and stack it with the frozen teachers on the others.

    Returns:
        That teacher, and the new pseudo-labels. They are unchanged if it was interrupted.
    """
    rows = data.rows
    count = min(max(round(current_recipe().teacher_holdout * len(rows)), 1), _MOST_HELD_ROWS)
    held = frozen.held_rows.argsort(descending=True)[:count]
    held_rows = frozen.held_rows[held]
    rest = rows.select(np.setdiff1d(np.arange(len(rows)), data.places[held_rows.numpy()]))
    initial = initial_model(name, rows, replace(settings, head="blend"))
    # The epochs are the student's, whose rows are many more.
    arguments = {name: value for name, value in settings.for_trainer().items() if name != "num_train_epochs"}
    teacher = fine_tune(initial, rest, tuning, arguments, context.within("teacher"), title="Fine-tuning the teacher")
    if teacher.interrupted:
        return teacher, frozen

    texts = [*(data.texts[row] for row in held_rows.tolist()), *frozen.texts]
    parts = in_steps("Labelling with the teacher", partial(context.processes.logits, teacher.predictor()), texts)
    logits = data.to_probe_logits(np.concatenate(parts), teacher.model.config.class_weights)
    prior = data.objective.prior_logits(data.targets)
    members = [logits[: len(held)], frozen.held_logits[held]]
    weights = stacking_weights(members, data.targets[held_rows], prior, data.objective)
    own_weight, frozen_weight = weights.tolist()
    teachers = [TeacherResult(name=shareable(name), weight=own_weight, fine_tuned=True)]
    teachers += [found | {"weight": found["weight"] * frozen_weight} for found in frozen.teachers]
    return teacher, replace(
        frozen, logits=stack([logits[len(held) :], frozen.logits], weights, prior), teachers=teachers
    )

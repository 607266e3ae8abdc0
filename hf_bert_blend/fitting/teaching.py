"""Carrying out a plan: the head from frozen features, then any fine-tuning, on true labels and a teacher's."""

from dataclasses import replace

import numpy as np
import torch

from ..data.rows import LabelledRows
from ..encoders.ranking import Examples, shareable
from ..encoders.starting import Start, starting_model
from ..records import TeacherResult
from ..settings.learning import FitSettings
from ..training import recipe
from ..training.probe import Probe
from ..training.teacher import member_weights, mixed
from ..training.warm_start import set_head
from .fine_tuning import SoftLabels, fine_tune
from .fitted import Fitted
from .planning import Lesson, Plan
from .watching import Watch

_HELD_SHARE, _MAX_HELD = 0.15, 500


def _warmed(name: str, probe: Probe, examples: Examples, settings: FitSettings, fine_tunes: bool) -> Start:
    """With the head that the plan has already fitted, unless the settings ask for another."""
    start, rows, objective = starting_model(name, examples.rows, settings), examples.rows, examples.objective
    config = start.model.config
    config.target_mean, config.target_scale = examples.mean, examples.scale
    if settings.class_weights:
        config.class_weights = objective.balanced_weights(examples.targets.sum(0), len(examples.targets))
    if settings.head == "blend" and not {"warm_start", "last_layer_only"} & set(settings.for_trainer()):
        confidence = recipe.starting_confidence(len(rows), len(rows.label_names)) if fine_tunes else 1.0
        set_head(start.model, probe, objective, confidence)
    return start


def _with_tuned_teacher(
    name: str, lesson: Lesson, examples: Examples, tuning: LabelledRows, settings: FitSettings, watch: Watch
) -> tuple[Fitted, Lesson]:
    """Fine-tune an encoder on most of the labelled rows, and weigh it against the frozen teacher on the others."""
    rows, objective = examples.rows, examples.objective
    held = lesson.held_rows.argsort(descending=True)[: min(max(round(_HELD_SHARE * len(rows)), 1), _MAX_HELD)]
    held_rows = lesson.held_rows[held]
    rest = rows.select(np.setdiff1d(np.arange(len(rows)), examples.places[held_rows.numpy()]))
    start = starting_model(name, rows, replace(settings, head="blend"))
    arguments = {"seed": settings.seed}
    teacher = fine_tune(start, rest, tuning, arguments, watch.within("teacher"), title="Fine-tuning the teacher")
    if teacher.interrupted:
        return teacher, lesson

    base_rates = objective.base_rates(examples.targets)
    texts, predictor = [*(examples.texts[row] for row in held_rows.tolist()), *lesson.texts], teacher.predictor()
    with watch.processes.bar("Labelling with the teacher", len(texts), "texts") as bar:
        parts = []
        for first in range(0, len(texts), 500):
            parts.append(watch.processes.logits(predictor, texts[first : first + 500]))
            bar.update(len(parts[-1]))
    logits = (torch.from_numpy(np.concatenate(parts)) - examples.mean) / examples.scale
    logits += base_rates - objective.starting_bias(base_rates, None)  # the part that a model keeps out of its logits
    weights = member_weights(
        [logits[: len(held)], lesson.held_logits[held]], examples.targets[held_rows], base_rates, objective
    )
    own, others = weights.tolist()
    teachers = [TeacherResult(name=shareable(name), weight=own, fine_tuned=True)]
    teachers += [found | {"weight": found["weight"] * others} for found in lesson.teachers]
    return teacher, replace(
        lesson, logits=mixed([logits[len(held) :], lesson.logits], weights, base_rates), teachers=teachers
    )


def carry_out(plan: Plan, tuning: LabelledRows, settings: FitSettings, watch: Watch) -> Fitted:
    examples = plan.examples
    rows, lesson, arguments, start = examples.rows, plan.lesson, settings.for_trainer(), None
    if lesson and plan.tuned_teacher:
        teacher, lesson = _with_tuned_teacher(plan.tuned_teacher, lesson, examples, tuning, settings, watch)
        is_the_student = plan.tuned_teacher == plan.encoder and settings.head == "blend"
        if teacher.interrupted and is_the_student:
            return teacher
        if teacher.interrupted:
            watch.processes.say("Stopped while training the teacher. Add --resume to the same command to carry on.")
            raise KeyboardInterrupt
        if is_the_student:
            start = Start(teacher.model, teacher.tokenizer, teacher.facts["cut_share"], teacher.cautions)
        del teacher
    goes_on = start is not None
    start = start or _warmed(plan.encoder, plan.probe, examples, settings, plan.fine_tunes)
    watch.say(*start.described())
    soft = None
    if not plan.fine_tunes:
        arguments["num_train_epochs"] = 0
    elif lesson and lesson.texts:
        soft = SoftLabels(lesson.texts, examples.objective.expected(lesson.logits) * examples.scale + examples.mean)
        arguments = recipe.for_student(start.model.config.hidden_size, goes_on, settings.effort) | arguments
    fitted = fine_tune(start, rows, tuning, arguments, watch, soft=soft)
    teachers = [found | {"weight": round(found["weight"], 3)} for found in lesson.teachers] if lesson else []
    fitted.facts |= {"candidates": plan.candidates, "teachers": teachers}
    fitted.plan = plan
    return fitted

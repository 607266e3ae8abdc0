"""The default's recipe, which is `fit_model`, and the steps that turn its plan into a model."""

from dataclasses import replace

import numpy as np
from transformers import PreTrainedModel

from ..base.cautions import Caution
from ..base.devices import free_megabytes
from ..base.progress import announce, notes_muted
from ..base.quiet import quiet_libraries
from ..io.rows import LabelledRows
from ..io.storage.runs import check_same_plan
from ..io.store import StoredTexts
from ..io.unlabelled import Unlabelled
from ..modeling.lower_states import LowerStates
from ..modeling.tokenizer_files import sharing_tokenizers
from ..report.choice import describe_choice, describe_cues, describe_teachers, describe_unlabelled
from ..training.recipe import warm_start_scale_for
from ..training.warm_start import set_head
from .cues import add_cues, strongest_words
from .distillation import distil_into_fewer_layers
from .encoder_selection import record_score
from .encoding import Features, encode
from .fine_tuning import SoftLabels, fine_tune
from .fitted import Fitted, Plan
from .frozen_model import FrozenModel, fit_frozen
from .initial_model import InitialModel, initial_model
from .machine_labels import machine_weight
from .many_rows import learn_every_row
from .preconditions import teachable_texts
from .processes import Processes
from .run_context import RunContext
from .schedule import Problem, is_left_to_copies, schedule_for
from .settings import FitSettings
from .upper_layers import fill_lower_states, upper_layers_only

_MEMORY_TO_TRAIN = 4.5  # times the weights: training adds gradients, Adam's moments and activations


@sharing_tokenizers()
def fit_model(
    rows: LabelledRows, unlabelled: Unlabelled, tuning: LabelledRows, settings: FitSettings, context: RunContext
) -> Fitted:
    """Train on all of `rows`. `tuning` is other labelled rows, or none, for the loss curve and `max_layers="auto"`.

    Under a launcher, one process does the frozen steps on the sample, and all share the rest.
    """
    texts, cautions = teachable_texts(unlabelled, rows, settings)

    def frozen_steps() -> Plan:
        # 1. Encode the texts with a few frozen encoders.
        features = encode(rows, texts, unlabelled.machine, settings)
        # 2. Fit each one's ensemble, and take the best. 3. Let the unlabelled texts teach it.
        frozen = fit_frozen(features, np.ones(len(rows), bool), len(features.texts))
        return _with_schedule(features, frozen, context)

    with quiet_libraries():
        plan = context.processes.on_main(frozen_steps)
        if len(rows) > len(plan.features.data.places):
            # Fine-tuning reads every row anyway, so its head need not learn them all first.
            features, frozen = learn_every_row(plan.features, plan.frozen, context.processes, plan.schedule.epochs > 0)
            plan = plan._replace(features=features, frozen=frozen)
        # 4. Fine-tune on the schedule, if it has any epochs. Copies without some rows then show whether that pays.
        if context.is_judged_by_copies and is_left_to_copies(plan.schedule, settings):
            waiting = plan._replace(schedule=plan.schedule.without_fine_tuning())
            fitted = replace(carry_out(waiting, rows, tuning, settings, context), plan=plan)
            fitted.drop_weights()  # the copies need the memory, and `left_frozen` makes it again
        else:
            fitted = carry_out(plan, rows, tuning, settings, context)

    used = len(texts) if plan.frozen.teaching else 0
    counts = {"given": unlabelled.given, "excluded": unlabelled.excluded, "unlike": len(texts) - used, "used": used}
    fitted.facts["unlabelled"] = counts
    fitted.cautions += cautions
    if texts:
        announce(*describe_unlabelled(counts), *describe_teachers(fitted.facts["teachers"]))
    return fitted


def _with_schedule(features: Features, frozen: FrozenModel, context: RunContext) -> Plan:
    """Choose the schedule, and announce and record all that has been decided."""
    data, settings = features.data, features.settings
    for encoder in features.teachers or features.rivals:
        record_score(encoder.result, frozen.probes[encoder.source], data, len(data.texts))
    shipped = features.encoder(frozen.source)
    shipped.result["outcome"] = "shipped"
    problem = Problem(
        rows=len(data.rows),
        labels=len(data.rows.label_names),
        layers=shipped.layers.shape[1],
        width=shipped.layers.shape[-1],
        frozen_score=shipped.result.get("score", 1),
        is_single_label=data.task.exclusive,
        is_pairs=not isinstance(data.texts[0], str),
        has_cues=frozen.cues is not None,
        has_pseudo_labels=frozen.teaching is not None,
        machine_rows=0 if machine_weight(frozen.probe) is None else features.machine_rows,
    )
    schedule = schedule_for(problem, settings)
    cautions = []
    needed = shipped.result["megabytes"] * _MEMORY_TO_TRAIN
    if schedule.epochs and not settings.expects_fine_tuning and needed > free_megabytes():
        schedule = schedule.without_fine_tuning()
        text = (
            f"The encoder was not fine-tuned, though that would likely pay: it takes {needed:,.0f} MB of free memory."
        )
        cautions.append(
            Caution("little_memory", f"{text} Close other programs and train again, or give `--effort quick`.")
        )

    if context.checkpoints:
        teachers = sorted(teacher.source for teacher in features.teachers)
        decisions = {"the encoder": frozen.source, "whether to fine-tune": schedule, "the teachers": teachers}
        check_same_plan(decisions, context.checkpoints)
    if settings.chooses_encoder or features.texts:
        announce(
            *describe_choice(features.candidates, data.task.headline, schedule.epochs > 0, settings.chooses_encoder)
        )
    if features.cues and frozen.cues:
        announce(*describe_cues(strongest_words(features.cues, frozen.cues)))
    return Plan(features, frozen, schedule, LowerStates(schedule.frozen_layers), cautions)


def take_frozen_head(model: PreTrainedModel, plan: Plan, settings: FitSettings) -> None:
    """Make the plan's frozen model the head of this one, unless the settings ask for another head."""
    features, frozen, schedule, *_ = plan
    data, config = features.data, model.config
    config.target_mean = data.mean
    config.target_scale = data.scale
    if settings.class_weights:
        config.class_weights = data.objective.balanced_weights(frozen.targets.totals(), len(frozen.targets))
    if settings.starts_from_the_probe:
        scale = warm_start_scale_for(len(data.rows), len(data.rows.label_names)) if schedule.epochs else 1.0
        set_head(model, frozen.head(), data.objective, scale, data.recipe.logit_adjustment)


def starting_model(plan: Plan, settings: FitSettings) -> InitialModel:
    """Load the plan's encoder under the frozen model's head, with any cues."""
    features, frozen, *_ = plan
    initial = initial_model(frozen.source, features.data.rows, settings)
    take_frozen_head(initial.model, plan, settings)
    if features.cues and frozen.cues:
        add_cues(initial.model, features.cues, frozen.cues)
    return initial


def carry_out(
    plan: Plan,
    rows: LabelledRows,
    tuning: LabelledRows,
    settings: FitSettings,
    context: RunContext,
    initial: InitialModel | None = None,
) -> Fitted:
    """Make the plan's model: fine-tune it on `rows` by the schedule, and distil it if that is asked for.

    `initial` takes the place of the plan's frozen model.
    """
    features, frozen, schedule, lower_states, cautions = plan
    data = features.data
    initial = initial or starting_model(plan, settings)
    if not context.is_copy:
        announce(*initial.described())
    arguments = settings.for_trainer() | {"logit_adjustment": data.recipe.logit_adjustment}
    arguments |= {"num_train_epochs": schedule.epochs, "learning_rate": schedule.rate}
    if schedule.head_rate:
        arguments["head_learning_rate"] = schedule.head_rate
    soft_labels = None
    if schedule.is_student and frozen.teaching:
        values = data.objective.probabilities(frozen.teaching.pseudo_logits) * data.scale + data.mean
        soft_labels = SoftLabels(features.texts[: len(values)], values)
    lower_states = lower_states if schedule.frozen_layers else LowerStates(0)
    fill_lower_states(initial, lower_states, StoredTexts(data.rows.store, data.rows.places))
    with upper_layers_only(initial.model, lower_states):
        fitted = fine_tune(initial, rows, tuning, arguments, context, pseudo_labelled=soft_labels)

    if schedule.frozen_layers:
        fitted.settings["frozen_layers"] = schedule.frozen_layers
    weights = frozen.teaching.teacher_weights if frozen.teaching else {}
    fitted.facts["teachers"] = [
        {"name": teacher.result["name"], "weight": round(weights[teacher.source], 3)}
        for teacher in features.teachers
        if teacher.source in weights
    ]
    fitted.facts["candidates"] = features.candidates
    fitted.facts["language"] = "multilingual" if features.language == "unsure" else features.language
    fitted.cautions = fitted.cautions + cautions
    fitted.plan = plan
    if settings.max_layers is not None and not fitted.interrupted:
        return distil_into_fewer_layers(fitted, rows, tuning, settings, context)
    return fitted


def left_frozen(fitted: Fitted, is_taught: bool, settings: FitSettings, processes: Processes) -> Fitted:
    """Return the model that `fitted` started from, with or without what the unlabelled texts taught its head."""
    plan = fitted.made_from()
    plan = plan._replace(
        frozen=plan.frozen if is_taught else plan.frozen.untaught(), schedule=plan.schedule.without_fine_tuning()
    )
    rows = plan.features.data.rows
    settings = settings.for_frozen_model()
    with notes_muted(), quiet_libraries():
        frozen = carry_out(plan, rows, rows.select([]), settings, RunContext(processes))
    frozen.history = fitted.history  # its loss curve may show why fine-tuning failed
    frozen.cautions = list(dict.fromkeys(frozen.cautions + fitted.cautions))
    frozen.facts["unlabelled"] = fitted.facts["unlabelled"] | ({} if is_taught else {"used": 0})
    return frozen

"""Training from start to end: plan with encoders frozen, fine-tune if that pays, and distil if that is asked for."""

from contextlib import nullcontext
from dataclasses import replace

from ..base.cautions import Caution
from ..base.errors import BertBlendError
from ..base.progress import announce, notes_muted
from ..base.quiet import quiet_libraries
from ..base.recipe import current_recipe, using_recipe
from ..base.tasks import task_of
from ..base.texts import Text
from ..io.rows import LabelledRows
from ..io.storage.runs import check_same_plan
from ..io.unlabelled import Unlabelled
from ..report.choice import describe_choice, describe_cues, describe_teachers, describe_unlabelled
from ..training.warm_start import set_head
from .candidates import LANGUAGE_NAMES, language_of, small_encoder
from .cues import add_cues, strongest_words
from .distillation import distil_into_fewer_layers
from .fine_tuning import SoftLabels, fine_tune
from .fitted import Fitted
from .initial_model import InitialModel, check_encoder, initial_model, sample_texts
from .planning import Plan, make_plan
from .probe_data import MAX_PROBE_ROWS, ProbeData
from .processes import Processes
from .pseudo_labelling import with_fine_tuned_teacher
from .run_context import RunContext
from .settings import FitSettings
from .upper_layers import few_shot_arguments, frozen_depth, upper_layer_arguments, upper_layers_only

_FEWEST_TUNING_ROWS = 20  # for choosing a depth. A sixth of the rows is set aside, so it takes 120 in all
FEWEST_UNLABELLED = 50


def check_settings(settings: FitSettings, tuning: LabelledRows) -> None:
    """What can be refused before any work is done, or any earlier run is cleared away."""
    if settings.max_layers == "auto" and len(tuning) < _FEWEST_TUNING_ROWS:
        raise BertBlendError("--max-layers auto needs 120 rows or more, or --validation rows. Give a number instead.")
    for name in settings.named_encoders:
        check_encoder(name)


def _usable(unlabelled: Unlabelled, rows: LabelledRows, settings: FitSettings) -> tuple[list[Text], list[Caution]]:
    """The texts to pseudo-label, and why there are none if the user would expect some."""
    fewest = max(FEWEST_UNLABELLED, len(rows) // 4)
    found = len(unlabelled.texts)
    is_enough = found >= fewest
    has_one_row_a_label = len(set(rows.labels)) == len(rows) and task_of(rows.task).exclusive
    if settings.teachers and (unlabelled.machine or (is_enough and not has_one_row_a_label)):
        return unlabelled.texts, []
    if settings.teachers and is_enough:
        text = "No teacher was used: with only one row for each label, none can be held out to test one."
    elif is_enough and not settings.teacher:
        text = f"{unlabelled.given:,} unlabelled rows were not used. Add --teacher auto to learn from them."
    elif settings.teachers and (settings.teacher or unlabelled.given >= FEWEST_UNLABELLED):
        text = f"No teacher was used: it takes {fewest:,} different unlabelled rows to help, and there are {found:,}."
    else:
        return [], []
    return [], [Caution("untaught", text)]


def fit_model(
    rows: LabelledRows, unlabelled: Unlabelled, tuning: LabelledRows, settings: FitSettings, context: RunContext
) -> Fitted:
    """Train on all of `rows`. `tuning` is other labelled rows, or none, for the loss curve and `max_layers="auto"`."""
    texts, cautions = _usable(unlabelled, rows, settings)
    machine = unlabelled.machine
    fitted = _train(rows, texts, machine, tuning, settings, context)
    used = len(set(texts) & fitted.plan.pseudo_labels.used) if fitted.plan and fitted.plan.pseudo_labels else 0
    # "unlike" are the texts that pseudo-labelling dropped, as off topic or as crowding a label.
    counts = {"given": unlabelled.given, "excluded": unlabelled.excluded, "unlike": len(texts) - used, "used": used}
    if texts:
        announce(*describe_unlabelled(counts), *describe_teachers(fitted.facts["teachers"]))
    fitted.cautions += cautions
    fitted.facts["unlabelled"] = counts
    return fitted


def frozen_instead(fitted: Fitted, plan: Plan, is_taught: bool, settings: FitSettings, processes: Processes) -> Fitted:
    """The plan's frozen model, with or without what the unlabelled texts taught its head."""
    plan = replace(plan, fine_tunes=False, is_few_shot=False, lower_states=None, tuned_teacher=None)
    if not is_taught:
        plan = replace(plan, probe=plan.shipped.probe, pseudo_labels=None)
    with notes_muted():
        frozen = _carry_out(plan, plan.data.rows.select([]), replace(settings, head="blend"), RunContext(processes))
    counts = fitted.facts["unlabelled"] | ({} if is_taught else {"used": 0})
    frozen.source = fitted.source
    frozen.history = fitted.history  # its loss curve may show why fine-tuning failed
    frozen.cautions = list(dict.fromkeys(frozen.cautions + fitted.cautions))
    frozen.facts |= {"language": fitted.facts["language"], "unlabelled": counts}
    return frozen


def refit(fitted: Fitted, rows: LabelledRows, share: float, settings: FitSettings, processes: Processes) -> Fitted:
    """Train again with the same choices as `fitted`'s, on `rows` alone and that `share` of its unlabelled texts.

    The teachers are fitted afresh too, so that no other row's label can reach the result.
    """
    pseudo_labels = fitted.plan.pseudo_labels if fitted.plan else None
    texts = pseudo_labels.texts[: round(share * len(pseudo_labels.texts))] if pseudo_labels else []
    machine = fitted.plan.data.machine if fitted.plan else None
    config = fitted.model.config
    same = replace(
        settings,
        encoder=fitted.source,
        teacher=pseudo_labels.sources if pseudo_labels and texts else None,
        epochs=settings.epochs if fitted.is_fine_tuned else 0,
        max_length=config.max_seq_length if config.max_windows == 1 else settings.max_length,
        max_layers=settings.max_layers and config.num_hidden_layers,
    )
    with notes_muted(), using_recipe(replace(current_recipe(), cues=0)):  # cues would keep the copy frozen
        return _train(rows, texts, machine, rows.select([]), same, RunContext(processes), fitted.plan)


def _train(
    rows: LabelledRows,
    texts: list[Text],
    machine: LabelledRows | None,
    tuning: LabelledRows,
    settings: FitSettings,
    context: RunContext,
    earlier_plan: Plan | None = None,
) -> Fitted:
    """A refit gives `earlier_plan`, and so fine-tunes the same teacher."""
    if machine and not earlier_plan:  # as pseudo-labelled texts, they also reach an encoder that is fine-tuned
        texts = [*machine.texts(), *texts]
    needs_candidates = not settings.encoder or (texts and "auto" in settings.teachers)
    language = language_of(sample_texts(rows), may_download=bool(needs_candidates))
    name = str(settings.encoder or small_encoder(language))
    tries_encoders = settings.chooses_encoder or bool(texts or machine)
    if tries_encoders:
        announce(f"The text is {LANGUAGE_NAMES[language]}. Trying encoders on it, frozen.")
    else:
        why = "" if settings.encoder else f", as the text is {LANGUAGE_NAMES[language]} (--encoder chooses another)"
        announce(f"Encoder: {name}{why}. Head: {settings.head}.")
    with quiet_libraries():
        # A plan's probe reads at most MAX_PROBE_ROWS. With more rows and no choice to make, the trainer fits its own.
        if tries_encoders or (settings.head == "blend" and len(rows) <= MAX_PROBE_ROWS):
            on_main = context.processes.on_main
            data = ProbeData(rows, settings.seed, machine=machine)
            plan = on_main(lambda: make_plan(data, texts, language, settings))
            if earlier_plan:
                has_texts = plan.pseudo_labels and plan.pseudo_labels.texts
                plan.tuned_teacher = earlier_plan.tuned_teacher if has_texts else None
                plan.is_few_shot = earlier_plan.is_few_shot
                plan.lower_states = earlier_plan.lower_states
            if checkpoints := context.checkpoints:
                on_main(lambda: check_same_plan(plan.decisions(), checkpoints))
            if tries_encoders:
                metric = task_of(rows.task).headline
                announce(*describe_choice(plan.candidates, metric, plan.fine_tunes, settings.chooses_encoder))
            if plan.cues and plan.cue_candidates:
                announce(*describe_cues(strongest_words(plan.cue_candidates, plan.cues)))
            name = plan.encoder
            fitted = _carry_out(plan, tuning, settings, context)
        else:
            initial = initial_model(name, rows, settings)
            announce(*initial.described())
            fitted = fine_tune(initial, rows, tuning, settings.for_trainer(), context)
        fitted.source = name
        fitted.facts["language"] = "multilingual" if language == "unsure" else language
        if settings.max_layers is not None and not fitted.interrupted:
            return distil_into_fewer_layers(fitted, rows, tuning, settings, context)
    return fitted


def with_probe_as_head(plan: Plan, settings: FitSettings) -> InitialModel:
    """The shipped encoder, with the plan's probe as its head unless the settings ask for another."""
    data = plan.data
    initial = initial_model(plan.encoder, data.rows, settings)
    config = initial.model.config
    config.target_mean = data.mean
    config.target_scale = data.scale
    if settings.class_weights:
        config.class_weights = data.objective.balanced_weights(data.targets.totals(), len(data.targets))
    if plan.cues and plan.cue_candidates:
        set_head(initial.model, plan.cues.beside(plan.probe), data.objective, 1.0)
        add_cues(initial.model, plan.cue_candidates, plan.cues)
    elif settings.starts_from_the_probe:
        scale = current_recipe().starting_scale(len(data.rows), len(data.rows.label_names)) if plan.fine_tunes else 1.0
        set_head(initial.model, plan.probe, data.objective, scale)
    return initial


def _carry_out(plan: Plan, tuning: LabelledRows, settings: FitSettings, context: RunContext) -> Fitted:
    data = plan.data
    pseudo_labels = plan.pseudo_labels
    tuned_student = None
    if pseudo_labels and plan.tuned_teacher:
        teacher, pseudo_labels = with_fine_tuned_teacher(
            plan.tuned_teacher, pseudo_labels, data, tuning, settings, context
        )
        is_the_student = plan.tuned_teacher == plan.encoder and settings.head == "blend"
        if teacher.interrupted and is_the_student:
            return teacher
        if teacher.interrupted:
            announce("Stopped while training the teacher. Add --resume to the same command to carry on.")
            raise KeyboardInterrupt
        if is_the_student:
            tuned_student = InitialModel(teacher.model, teacher.tokenizer, teacher.facts["cut_share"], teacher.cautions)
        del teacher
    initial = tuned_student or with_probe_as_head(plan, settings)
    announce(*initial.described())

    arguments = settings.for_trainer()
    soft = None
    if not plan.fine_tunes:
        arguments["num_train_epochs"] = 0
    elif plan.is_few_shot:
        arguments = few_shot_arguments(len(data.rows), initial.model.config.hidden_size) | arguments
    elif plan.lower_states:
        arguments = upper_layer_arguments(initial.model.config.hidden_size) | arguments
    elif pseudo_labels and pseudo_labels.texts:
        soft = SoftLabels(
            pseudo_labels.texts, data.objective.probabilities(pseudo_labels.logits) * data.scale + data.mean
        )
        width = initial.model.config.hidden_size
        arguments = current_recipe().student_arguments(width, tuned_student is not None, settings.effort) | arguments
    with upper_layers_only(initial.model, plan.lower_states) if plan.tunes_upper_layers else nullcontext():
        fitted = fine_tune(initial, data.rows, tuning, arguments, context, pseudo_labelled=soft)
    if plan.tunes_upper_layers:
        fitted.settings["frozen_layers"] = frozen_depth(initial.model.config.num_hidden_layers)
    teachers = pseudo_labels.teachers if pseudo_labels else []
    fitted.facts["teachers"] = [found | {"weight": round(found["weight"], 3)} for found in teachers]
    fitted.facts["candidates"] = plan.candidates
    fitted.cautions = fitted.cautions + plan.cautions
    fitted.plan = plan
    if not fitted.is_fine_tuned:
        fitted.head_rows = fitted.head_rows or len(data.places)
    return fitted

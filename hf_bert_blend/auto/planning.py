"""All that is decided with encoders frozen: which to ship, whether to fine-tune it, and the pseudo-labels."""

from dataclasses import dataclass, field

from ..base.cautions import Caution
from ..base.errors import BertBlendError
from ..base.recipe import current_recipe
from ..base.records import CandidateResult
from ..base.tasks import task_of
from ..base.texts import Text
from ..io.rows import LabelledRows
from ..modeling.lower_states import LowerStates
from ..training.linear_probe import Probe
from .candidates import Candidate, candidates_for, small_encoder
from .cues import CueCandidates, FittedCues, fit_cues
from .encoder_selection import MEMORY_TO_TRAIN, EncoderSelection, ProbedEncoder, selection_loss
from .name_prior import accuracy_of_names
from .probe_data import MAX_PROBE_ROWS, ProbeData
from .pseudo_labelling import PseudoLabels, pseudo_label
from .settings import FitSettings
from .upper_layers import frozen_depth

_MACHINE_LEAD = 5


@dataclass
class Plan:
    shipped: ProbedEncoder
    data: ProbeData
    probe: Probe  # the shipped encoder's head, after any self-training
    fine_tunes: bool
    is_few_shot: bool = False  # it fine-tunes only the upper layers, and only on the labelled rows
    candidates: list[CandidateResult] = field(default_factory=list)
    pseudo_labels: PseudoLabels | None = None
    tuned_teacher: str | None = None  # an encoder that is worth fine-tuning before it gives pseudo-labels
    rivals: list[ProbedEncoder] = field(default_factory=list)  # that might have been shipped, had the labels differed
    teachers: list[ProbedEncoder] = field(default_factory=list)
    cautions: list[Caution] = field(default_factory=list)
    lower_states: LowerStates | None = None  # where more rows than a few train only the upper layers
    cue_candidates: CueCandidates | None = None  # where cues were tried
    cues: FittedCues | None = None  # where they pay. The model is then frozen, and has them beside `probe`

    @property
    def tunes_upper_layers(self) -> bool:
        """On the labelled rows alone. Any unlabelled texts teach only the head that it starts from."""
        return self.is_few_shot or self.lower_states is not None

    @property
    def encoder(self) -> str:
        return self.shipped.source

    def decisions(self) -> dict[str, object]:
        """What a resumed run must decide again in the same way."""
        frozen = self.pseudo_labels.teachers if self.pseudo_labels else []
        teachers = [self.tuned_teacher, *(found["name"] for found in frozen)]
        return {"the encoder": self.encoder, "whether to fine-tune": self.fine_tunes, "the teachers": teachers}


def _is_outweighed(encoder: ProbedEncoder, rows: LabelledRows) -> bool:
    """Whether the rows are too few to show that fine-tuning beats a head which learnt far more machine labels."""
    has_learnt = encoder.machine and encoder.probe.machine_weight is not None
    return bool(encoder.machine and has_learnt and len(encoder.machine.layers) > _MACHINE_LEAD * len(rows))


def _has_few_rows_a_label(rows: LabelledRows) -> bool:
    return len(rows) < current_recipe().fine_tune_from_rows_per_label * len(rows.label_names)


def _is_weak(encoder: ProbedEncoder) -> bool:
    return 1 - encoder.result.get("score", 1) >= current_recipe().fine_tune_from_error


def _fine_tuning_pays(encoder: ProbedEncoder, rows: LabelledRows) -> bool:
    # A frozen encoder was never trained to compare two texts, and its probe reads only a sample of many rows.
    if len(rows) > MAX_PROBE_ROWS or not isinstance(rows.text(0), str):
        return True
    return _is_weak(encoder) and not _has_few_rows_a_label(rows) and not _is_outweighed(encoder, rows)


def _has_single_labels(rows: LabelledRows) -> bool:
    return task_of(rows.task).exclusive and isinstance(rows.text(0), str)


def _has_few_shot_rows(rows: LabelledRows) -> bool:
    """Whether they are of the kind and the number that few-shot fine-tuning is for."""
    recipe = current_recipe()
    most = min(max(recipe.few_shot_rows, recipe.few_shot_rows_per_label * len(rows.label_names)), MAX_PROBE_ROWS)
    return recipe.few_shot_rows > 0 and len(rows) <= most and _has_single_labels(rows)


def _may_have_cues(rows: LabelledRows, settings: FitSettings) -> bool:
    """Only a frozen model has them, and they are looked for only in few rows."""
    recipe = current_recipe()
    may_stay_frozen = settings.stays_frozen or not settings.asks_for_fine_tuning
    is_wanted = recipe.cues > 0 and may_stay_frozen and settings.starts_from_the_probe and not settings.max_layers
    return is_wanted and recipe.cue_rows[0] <= len(rows) <= recipe.cue_rows[1] and _has_single_labels(rows)


def _can_learn_from_few(encoder: ProbedEncoder, data: ProbeData) -> bool:
    return len(encoder.probe.held_out.rows) > 0 and not _is_outweighed(encoder, data.rows)


def _rests_on_names(encoder: ProbedEncoder, data: ProbeData) -> bool:
    """Whether the labels' names make the probe good, on too few rows to tell if fine-tuning then spoils it."""
    recipe = current_recipe()
    if encoder.names is None or _is_weak(encoder) or len(data.rows) >= recipe.few_shot_judges:
        return False
    embeddings, names = (layers[:, -1, 1].float() for layers in (encoder.layers, encoder.names))
    return accuracy_of_names(embeddings, names, data.targets) >= recipe.telling_names_accuracy


def _suits_upper_layers(encoder: ProbedEncoder, data: ProbeData) -> bool:
    """A pair's texts meet in every layer, machine labels must reach the encoder, and a narrow one is quick anyway."""
    recipe = current_recipe()
    is_single = isinstance(data.rows.text(0), str)
    is_wide = encoder.layers.shape[-1] >= recipe.upper_from_width
    return is_single and is_wide and not data.machine and recipe.few_shot_rows < len(data.rows) <= MAX_PROBE_ROWS


def _memory_caution(subject: str, encoder: ProbedEncoder) -> Caution:
    needed = encoder.result["megabytes"] * MEMORY_TO_TRAIN
    text = f"{subject} was not fine-tuned, though that would likely pay: it takes {needed:,.0f} MB of free memory."
    return Caution("little_memory", f"{text} Close other programs and train again, or give --effort quick.")


def make_plan(data: ProbeData, texts: list[Text], language: str, settings: FitSettings) -> Plan:
    """Select an encoder, and pseudo-label the unlabelled `texts` if there are any. Only the main process calls this."""
    given = None if settings.chooses_encoder else str(settings.encoder or small_encoder(language))
    asked = settings.teachers if texts else []
    named_teachers = [name for name in asked if name != "auto"]
    pool = candidates_for(language, settings.effort) if not given or "auto" in asked else []
    pool_names = [candidate.name for candidate in pool]
    required = list(dict.fromkeys(filter(None, [given, *named_teachers])))

    selection = EncoderSelection(data, settings)
    finalists = selection.finalists(
        [*(Candidate(name) for name in required if name not in pool_names), *pool], required
    )
    if data.machine:
        for found in finalists:
            selection.add_machine_labels(found, data.machine)
        finalists.sort(key=selection_loss)
    shipped = next((found for found in finalists if found.source in ([given] if given else pool_names)), None)
    if shipped is None:
        raise BertBlendError("None of the candidates could be used. Name the encoder to ship with --encoder.")
    shipped.result["outcome"] = "shipped"

    is_settled = bool(given) or settings.asks_for_fine_tuning or settings.effort == "best"
    can_learn = _can_learn_from_few(shipped, data)
    candidates = selection.cue_candidates(shipped) if can_learn and _may_have_cues(data.rows, settings) else None
    cues = candidates and fit_cues(candidates, shipped.probe, data.targets, data.objective)
    may_fine_tune = not settings.stays_frozen and not cues  # where cues pay, fine-tuning does worse
    fine_tunes = may_fine_tune and (is_settled or _fine_tuning_pays(shipped, data.rows))
    is_few_shot = may_fine_tune and not settings.asks_for_fine_tuning and can_learn and _has_few_shot_rows(data.rows)
    is_few_shot = is_few_shot and (is_settled or not _rests_on_names(shipped, data))
    if fine_tunes:  # all the layers do better with more rows, and a student needs them
        is_few_shot &= _has_few_rows_a_label(data.rows) and not texts
    plan = Plan(shipped, data, shipped.probe, fine_tunes or is_few_shot, is_few_shot, selection.results)
    plan.cue_candidates, plan.cues = candidates, cues
    if plan.fine_tunes and not is_settled and not shipped.has_memory_to_train():
        plan.fine_tunes = plan.is_few_shot = False
        plan.cautions.append(_memory_caution("The encoder", shipped))
    names_a_teacher = bool(settings.teacher and settings.teachers)
    if plan.fine_tunes and not (is_settled or names_a_teacher or is_few_shot) and _suits_upper_layers(shipped, data):
        plan.lower_states = LowerStates(frozen_depth(shipped.layers.shape[1]))
    others = [] if given else [found for found in selection.on_all_rows if found.source in pool_names]
    plan.rivals = list(dict.fromkeys([shipped, *(found for found in others if found.machine or not data.machine)]))
    if texts and len(shipped.probe.held_out.rows):
        teachers = [t for t in finalists if "auto" in asked or t is shipped or t.source in named_teachers]
        teachers = [shipped] if plan.lower_states else teachers  # fine-tuning would wash out what another adds
        is_student = plan.fine_tunes and not plan.tunes_upper_layers
        plan.pseudo_labels, plan.probe = pseudo_label(selection, shipped, teachers, texts, is_student)
        if plan.pseudo_labels:
            plan.teachers = teachers
            plan.rivals = [found for found in plan.rivals if found in teachers]
        # A frozen teacher would hold back a student that fine-tuning alone takes further.
        best = teachers[0] if given else shipped
        trains_on_texts = is_student and plan.pseudo_labels and plan.pseudo_labels.texts
        if trains_on_texts and (settings.effort == "best" or _fine_tuning_pays(best, data.rows)):
            if settings.effort == "best" or best.has_memory_to_train():
                plan.tuned_teacher = best.source
            else:
                plan.cautions.append(_memory_caution("The teacher", best))
    return plan

"""All that can be learnt with encoders frozen: which to ship, whether to fine-tune it, and what the teachers say."""

from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import compress
from pathlib import Path

import torch
from torch import Tensor

from ..data.rows import Text
from ..encoders import room
from ..encoders.adapted import adapted_name, origin_of
from ..encoders.adapting import FEWEST_TEXTS
from ..encoders.candidates import Candidate, candidates_for, small_encoder
from ..encoders.ranking import MAX_ROWS, Contest, Entrant, Examples
from ..errors import BertBlendError
from ..records import CandidateResult, TeacherResult
from ..settings.learning import FitSettings
from ..training.probe import Probe
from ..training.processes import Processes
from ..training.teacher import in_proportion, in_steps, keyword_member, member_weights, mixed, resembles, taught_probe

# Fine-tuning mends about a fifth of a frozen encoder's mistakes, given enough rows for each label.
_PAYING_ERROR, _PAYING_ROWS_A_LABEL = 0.15, 25


@dataclass
class Lesson:
    """What the teacher says of the unlabelled texts, and what it said of examples that it had not seen."""

    texts: list[Text]  # those to fine-tune on
    logits: Tensor
    used: int  # with none to fine-tune on, they still taught the head
    held_rows: Tensor
    held_logits: Tensor
    teachers: list[TeacherResult]
    sources: list[str]  # of the teachers that are encoders


@dataclass
class Plan:
    shipped: Entrant
    examples: Examples
    probe: Probe  # the shipped encoder's head, after any lesson
    fine_tunes: bool
    candidates: list[CandidateResult] = field(default_factory=list)
    lesson: Lesson | None = None
    tuned_teacher: str | None = None  # an encoder that is worth fine-tuning before it teaches

    @property
    def encoder(self) -> str:
        return self.shipped.source

    def decisions(self) -> dict[str, object]:
        return {
            "the encoder": _steady(self.encoder),
            "whether to fine-tune": self.fine_tunes,
            "the teachers": [
                self.tuned_teacher and _steady(self.tuned_teacher),
                *(found["name"] for found in (self.lesson.teachers if self.lesson else [])),
            ],
        }


def _steady(source: str) -> str:
    """An adapted encoder's folder moves with its run."""
    return adapted_name(origin) if (origin := origin_of(source)) else source


def _has_room_to_train(entrant: Entrant) -> bool:
    return entrant.result["megabytes"] * room.TO_TRAIN <= room.free_megabytes()


def _fine_tuning_pays(entrant: Entrant, examples: Examples) -> bool:
    rows = examples.rows
    if not _has_room_to_train(entrant):
        return False
    # A frozen encoder was never taught to compare two texts, and its head reads only a sample of many rows.
    if len(rows) > MAX_ROWS or not isinstance(rows.text(0), str):
        return True
    is_weak = 1 - entrant.result.get("score", 1) >= _PAYING_ERROR
    return is_weak and len(rows) >= _PAYING_ROWS_A_LABEL * len(rows.label_names)


def _asks_for_fine_tuning(settings: FitSettings) -> bool:
    training = set(settings.for_trainer()) - {"seed", "class_weights"}
    return bool(training or settings.max_layers or settings.head != "blend" or settings.effort == "best")


def _teach(
    contest: Contest, shipped: Entrant, teachers: list[Entrant], texts: list[Text], fine_tunes: bool
) -> tuple[Lesson | None, Probe]:
    """The lesson, and the shipped encoder's head once it has learnt it."""
    examples, base_rates = contest.examples, shipped.probe.base_rates
    layers = contest.layers(shipped, texts)
    is_on_topic = resembles(shipped.layers, layers)
    texts = list(compress(texts, is_on_topic))
    if not texts:
        return None, shipped.probe
    layers = torch.cat([shipped.layers, layers[is_on_topic]])

    @lru_cache(maxsize=1)
    def read_by(place: int) -> Tensor:
        entrant = teachers[place]
        return layers if entrant is shipped else torch.cat([entrant.layers, contest.layers(entrant, texts)])

    keyword_trial, keyword_logits = keyword_member(
        examples.texts, examples.targets, examples.texts + texts, examples.objective
    )
    held = [*(entrant.probe.held_out.logits for entrant in teachers), keyword_trial.logits]
    weights = member_weights(held, examples.targets[keyword_trial.rows], base_rates, examples.objective)
    # The best teacher reads last, since what it read is needed again.
    said = [in_steps(teachers[place].probe, read_by(place)) for place in reversed(range(len(teachers)))]
    logits = mixed([*reversed(said), keyword_logits], weights, base_rates)
    learn = partial(taught_probe, targets=examples.targets, is_exclusive=examples.task.exclusive)
    probe = learn(teachers[0].probe, read_by(0), logits)
    if examples.task.exclusive:
        logits = (logits + in_steps(probe, read_by(0))) / 2
    names = [*(entrant.result["name"] for entrant in teachers), "keyword model"]
    results = [TeacherResult(name=n, weight=w, fine_tuned=False) for n, w in zip(names, weights.tolist(), strict=True)]
    theirs, held_logits = logits[len(examples.texts) :], mixed(held, weights, base_rates)
    # A head is not swayed by the mix of labels, but an encoder that is fine-tuned is.
    kept = in_proportion(examples.targets, theirs, examples.objective) | (not fine_tunes)
    # Where the mix is far off, the few rows that the teacher gives to the other labels are mostly its mistakes.
    kept &= kept.float().mean() >= 0.5
    lesson = Lesson(
        list(compress(texts, kept)),
        theirs[kept],
        int(kept.sum()) or len(texts),
        keyword_trial.rows,
        held_logits,
        results,
        [entrant.source for entrant in teachers],
    )
    return lesson, probe if teachers[0] is shipped else learn(shipped.probe, layers, logits)


def plan_for(
    examples: Examples,
    texts: list[Text],
    language: str,
    settings: FitSettings,
    processes: Processes,
    place: Path | None = None,
) -> Plan:
    """`texts` are the unlabelled ones to teach with, if any. `place` is for an adapted encoder's weights."""
    given = None if settings.chooses_encoder else str(settings.encoder or small_encoder(language))
    asked = settings.teachers if texts else []
    named = [name for name in asked if name != "auto"]
    pool = candidates_for(language, settings.effort) if not given or "auto" in asked else []
    ours, required = [candidate.name for candidate in pool], list(dict.fromkeys(filter(None, [given, *named])))
    contest = Contest(examples, settings, processes)
    finalists = contest.finalists([*(Candidate(name) for name in required if name not in ours), *pool], required)
    shipped = next((found for found in finalists if found.source in ([given] if given else ours)), None)
    if shipped is None:
        raise BertBlendError("None of the candidates could be used. Name the encoder to ship with --encoder.")
    adapts = not given and len(texts) >= FEWEST_TEXTS and pool[ours.index(shipped.source)].adapts
    # Another machine could not read the adapted weights.
    if adapts and processes.share_a_machine and ((place and origin_of(place)) or _has_room_to_train(shipped)):
        finalists = contest.with_adapted(finalists, shipped, texts, place)
        shipped = next(found for found in finalists if found is shipped or origin_of(found.source))
    shipped.result["outcome"] = "shipped"

    is_frozen = settings.for_trainer().get("num_train_epochs") == 0
    fine_tunes = bool(given) or _asks_for_fine_tuning(settings) or _fine_tuning_pays(shipped, examples)
    plan = Plan(shipped, examples, shipped.probe, fine_tunes and not is_frozen, contest.results)
    if texts and len(shipped.probe.held_out.rows):
        teachers = [found for found in finalists if "auto" in asked or found is shipped or found.source in named]
        plan.lesson, plan.probe = _teach(contest, shipped, teachers, texts, plan.fine_tunes)
        # A frozen teacher would hold back a student that fine-tuning alone takes further.
        best = teachers[0] if given else shipped
        if (
            plan.lesson
            and plan.lesson.texts
            and plan.fine_tunes
            and (settings.effort == "best" or _fine_tuning_pays(best, examples))
        ):
            plan.tuned_teacher = best.source
    return plan

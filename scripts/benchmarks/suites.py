"""The suites: the cells that each has, and the functions that measure them.

The cells here are the published ones. They are few enough for two cores to measure them all again in an afternoon,
since most go stale with any change to the package. `--draws`, `--sets`, `--sizes` and `--systems` measure others.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from . import UsageError
from .cells import Cell, System
from .measures import (
    commands,
    heads,
    interfaces,
    labelling,
    ours,
    peers,
    quality,
    serving,
    shares,
    speed,
    traffic,
    trust,
    update,
)
from .measures.rows import DataSet

BASELINE = "@38a7dfb"  # the last release
QUICK = "effort=quick"
FROZEN = "effort=quick epochs=0"
# Any other set is in English, with one label a text.
DATA_SETS = [
    DataSet("thucnews", "Chinese"),
    DataSet("waimai", "Chinese"),
    DataSet("eprstmt", "Chinese"),
    DataSet("amazon_cf_de", "German"),
    DataSet("goemotions", task="multi_label"),
    DataSet("stsb", task="regression"),
]


def data_set_of(cell: Cell) -> DataSet:
    name = cell.set.partition(":")[0]
    return next((found for found in DATA_SETS if found.name == name), DataSet(name))


def rows_needed(cell: Cell) -> int:
    """Of the training file: those that train, and those that are held out to score."""
    held_out = {
        "check": 500 if ":small" in cell.set else 250,
        "unlabelled": 500,
        "trust": trust.FRESH_ROWS,
        "shares": shares.WEEK_ROWS,
    }
    return (
        0 if cell.suite in ("cost", "labels", "scale", "heads", "traffic") else cell.size + held_out.get(cell.suite, 0)
    )


class Grid(NamedTuple):
    """Every one of these sets at every size, in so many draws, by every system."""

    sets: Sequence[str]
    sizes: Sequence[int]
    draws: int
    systems: Sequence[str] = ("default",)


class Suite(NamedTuple):
    measure: Callable[..., Any]  # takes a `Trial` and one of the next two
    ours: Callable[..., Any]
    peers: Mapping[str, Callable[..., Any]]
    grids: Sequence[Grid]
    is_timed: bool = False
    runs_saved_code: bool = False  # with the package blocked, so that only the remote code can make a cell stale

    def functions(self, system: System) -> tuple[Callable[..., Any], ...]:
        if system.peer and system.peer not in self.peers:
            known = f"Its peers are {', '.join(self.peers)}" if self.peers else "It has no peers"
            raise UsageError(f"This suite has no system {system.peer!r}. {known}. A commit starts with @.")
        if "export" in system.parameters() and self.ours not in (ours.saved, ours.predictor):
            raise UsageError("This suite measures no exports. The speed suite gives an export's score.")
        return self.measure, self.peers[system.peer] if system.peer else self.ours


def _with(condition: str, sets: Sequence[str]) -> list[str]:
    return [f"{name}:{condition}" for name in sets]


ENGLISH = ["trec", "banking77", "tweeteval_emotion", "sst2"]
CHINESE = ["thucnews", "waimai"]
SETFIT_SETS = ["sst5", "cr", "amazon_cf"]
INTENTS = ["banking77", "clinc150"]
HINT3 = ["sofmattress", "powerplay11"]
TRUST_SETS = [*ENGLISH, "clinc150", "ag_news", "cr", "amazon_cf", *CHINESE]
TRUST_CONDITIONS = ["unlabelled", "reviewed", "templated", "rare", "floor", "coins"]
FORMS = ["", "export=int8", "export=fastest", "export=static"]
QUICK_FORMS = [f"{QUICK} {form}" for form in FORMS]
HEADS = [f"head={head}" for head in ("pooler", "blend_cnn", "blend")]
FEW_LABELS = ["trec", "sst2", "tweeteval_emotion", "amazon_cf", "waimai", "amazon_cf_de"]
HEAD_SETS = [*ENGLISH, "thucnews"]
OTHER_TASKS = ["goemotions", "stsb"]
IMBALANCED = ["trec", "tweeteval_emotion", "sst5", "amazon_cf"]
CHECKED = (BASELINE, "default")
FITTED_PEERS = {"stock": peers.stock, "stock-base": peers.stock_base, "tfidf": peers.tfidf}

_SINGLE_LABEL = _with("small", [*FEW_LABELS, "thucnews"])
_EVERY_TASK = _SINGLE_LABEL + _with("small", OTHER_TASKS)
_UNLABELLED = Grid(_with("small:unlabelled", [*ENGLISH, "clinc150"]), [250], 2)
_UNLABELLED_INTENTS = Grid(_with("small:unlabelled", INTENTS), [250], 4)
_MANY_UNLABELLED = Grid(_with("unlabelled", ["trec", "sst2", "tweeteval_emotion"]), [64], 2, ["epochs=0"])
_MANY_UNLABELLED_INTENTS = Grid(_with("unlabelled", INTENTS), [300], 4, ["epochs=0"])
_MAY_FINE_TUNE = [
    Grid(["trec", "banking77"], [1000], 1),
    Grid([*FEW_LABELS, "stsb", "goemotions", "thucnews"], [64], 1),
]
_HANDFUL = Grid(FEW_LABELS, [16], 3)
# The longest cells come first, so that two processes end together.
_CHECK = [
    *_MAY_FINE_TUNE,
    _HANDFUL,
    Grid(_EVERY_TASK + _with("small", INTENTS), [1000], 1),
    Grid(_EVERY_TASK, [250, 32], 3),
    _UNLABELLED,
    Grid(["trec:small:machine"], [250], 2),
]
SUITES = {
    "check": Suite(quality.check, ours.estimator, FITTED_PEERS, [grid._replace(systems=CHECKED) for grid in _CHECK]),
    "unlabelled": Suite(quality.unlabelled, ours.estimator, FITTED_PEERS, [_MANY_UNLABELLED_INTENTS, _MANY_UNLABELLED]),
    "accuracy": Suite(
        quality.accuracy,
        ours.estimator,
        FITTED_PEERS,
        [Grid(HEAD_SETS, [1000], 1, ["default", "tfidf"]), Grid(OTHER_TASKS, [1000], 1)],
    ),
    "heads": Suite(
        heads.heads,
        heads.our_head,
        {"stock-head": heads.stock_head},
        [
            Grid(_with("minilm:defaults", HEAD_SETS), [1000], 1, ["stock-head", *HEADS]),
            Grid(_with("bert:defaults", HEAD_SETS), [1000], 1, ["stock-head", "head=blend"]),
            Grid(_with("minilm:tuned", HEAD_SETS + OTHER_TASKS), [1000], 1, ["stock-head"]),
            Grid(_with("bert:tuned", HEAD_SETS), [1000], 1, ["stock-head"]),
        ],
        runs_saved_code=True,
    ),
    "step": Suite(
        heads.step_cost,
        heads.checkpoint,
        {},
        [Grid(["banking77:minilm", "banking77:bert"], [1000], 1, ["head=blend"])],
        is_timed=True,
        runs_saved_code=True,
    ),
    "few-rows": Suite(
        quality.few_rows,
        ours.estimator,
        {"setfit": peers.setfit, "tfidf": peers.tfidf},
        [
            Grid(SETFIT_SETS, [8], 1, ["default", "setfit"]),
            Grid(INTENTS, [5], 1),
            Grid(["eprstmt"], [16], 1),
        ],
    ),
    "trust": Suite(
        trust.trust,
        trust.trained,
        {},
        [
            Grid(_with("random", TRUST_SETS), [150], 1),
            *(
                Grid(_with(f"small:{name}", TRUST_SETS[half::2]), [size], 1)
                for name in ["random", *TRUST_CONDITIONS]
                for half, size in enumerate([150, 400])
            ),
        ],
    ),
    "traffic": Suite(
        traffic.traffic,
        traffic.classifier,
        {},
        [
            Grid(_with("checked", HINT3) + _with("other", HINT3), [500], 1),
            Grid(_with("mpnet:other:real", HINT3), [500], 1),
            Grid(_with("small:known-50:checked", INTENTS), [2500], 1),
            Grid(["banking77:small:weeks"], [1000], 1),
        ],
    ),
    "labelling": Suite(
        labelling.labelling,
        labelling.labeller,
        {"small-text": labelling.small_text},
        [Grid(["trec", "banking77"], [3000], 1, ["default", "small-text"])],
    ),
    "shares": Suite(
        shares.shares,
        ours.saved,
        {},
        [Grid(_with("small", ["trec", "sst2", "ag_news", "thucnews"]) + _with("small:new-topic", INTENTS), [1000], 1)],
    ),
    "speed": Suite(
        speed.speed,
        ours.predictor,
        {"stock-int8": peers.stock_int8, "model2vec": peers.model2vec, "tfidf": peers.tfidf},
        [Grid(["banking77"], [1000], 1, [*QUICK_FORMS, "stock-int8", "model2vec", "tfidf"])],
        is_timed=True,
    ),
    "pipeline": Suite(
        speed.same_size, ours.predictor, {}, [Grid(["banking77", "sst2", "thucnews"], [500], 1)], is_timed=True
    ),
    "fastest": Suite(speed.fastest, ours.predictor, {}, [Grid(["banking77", "sst2"], [1000], 1)], is_timed=True),
    "update": Suite(update.update, ours.fitted, {}, [Grid(["banking77", "thucnews"], [1000], 1, ["epochs=0"])]),
    "cost": Suite(
        commands.scale,
        ours.saved,
        {},
        [
            Grid(["banking77"], [10_000], 1, CHECKED),
            Grid(["banking77", "thucnews", "clinc150"], [300, 1000], 1, CHECKED),
            Grid(["banking77"], [20_000], 1, [FROZEN]),
        ],
    ),
    "scale": Suite(
        commands.scale,
        ours.saved,
        {},
        [
            Grid(["banking77:predict"], [100_000, 1_000_000], 1, [f"{QUICK} export=static"]),
        ],
        is_timed=True,
    ),
    "labels": Suite(commands.many_labels, ours.saved, {}, [Grid(["clinc150"], [200, 1000], 1, [FROZEN])]),
    "interfaces": Suite(
        interfaces.interfaces, ours.saved, {}, [Grid(["clinc150"], [100, 5000], 1, [FROZEN])], is_timed=True
    ),
    "serving": Suite(serving.serving, ours.saved, {}, [Grid(["banking77"], [1000], 1, QUICK_FORMS)], is_timed=True),
    "cards": Suite(commands.card, ours.saved, {}, [Grid(["banking77", "thucnews"], [1000], 1)]),
}


class Ablation(NamedTuple):
    """A mechanism, the parameter that switches it off, and the cells in which it can act."""

    mechanism: str
    system: str
    where: str
    grids: Sequence[Grid]
    suite: str = "check"

    def systems(self) -> tuple[System, System]:
        """Return the grids' own system, which has the mechanism, and that system without it."""
        [whole] = self.grids[0].systems
        return System.parse(whole), System.parse(f"{whole} {self.system}")


ABLATIONS = [
    Ablation("Encoder selection", QUICK, "16 rows", [_HANDFUL]),
    Ablation("Layer weights", "recipe.layer_weights=False", "250 rows", [Grid(_EVERY_TASK, [250], 3)]),
    Ablation("LDA", "recipe.discriminant=False", "250 rows", [Grid(_SINGLE_LABEL, [250], 3)]),
    Ablation(
        "Logit adjustment",
        "recipe.logit_adjustment=0",
        "250 rows, imbalanced",
        [Grid(_with("small", IMBALANCED), [250], 15)],
    ),
    Ablation("Label names", "recipe.label_names=False", "32 rows", [Grid(_EVERY_TASK, [32], 3)]),
    Ablation("Cues", "recipe.cues=0", "32 rows", [Grid(_SINGLE_LABEL, [32], 3)]),
    Ablation(
        "Machine labels",
        "recipe.machine_labels=False",
        "32 rows",
        [Grid(_with("small:machine", ["trec", "sst2", "tweeteval_emotion"]), [32], 2)],
    ),
    Ablation(
        "Self-training",
        "teacher=none",
        "64 or 300 rows, and 3,000 unlabelled",
        [_MANY_UNLABELLED_INTENTS, _MANY_UNLABELLED],
        "unlabelled",
    ),
    Ablation("Self-training", "teacher=none", "250 rows, and 500 unlabelled", [_UNLABELLED, _UNLABELLED_INTENTS]),
    Ablation(
        "The label graph",
        "recipe.label_graph=False",
        "300 rows of intents, and 3,000 unlabelled",
        [_MANY_UNLABELLED_INTENTS],
        "unlabelled",
    ),
    Ablation(
        "The label graph", "recipe.label_graph=False", "250 rows of intents, and 500 unlabelled", [_UNLABELLED_INTENTS]
    ),
    Ablation("Fine-tuning", "epochs=0", "64 and 1,000 rows", [*_MAY_FINE_TUNE, Grid(FEW_LABELS, [64], 3)]),
]
NAMES = [*SUITES, "ablations"]


def cells_of(suite: str, grids: Sequence[Grid], systems: Sequence[System] = (), draws: int | None = None) -> list[Cell]:
    """List the grids' cells, or those that they would have with other systems or another number of draws."""
    cells = (
        Cell(suite, data_set, system, size, seed)
        for grid in grids
        for seed, size, data_set in product(range(draws or grid.draws), grid.sizes, grid.sets)
        for system in systems or map(System.parse, grid.systems)
    )
    return list(dict.fromkeys(cells))


def planned(name: str, systems: Sequence[System] = (), draws: int | None = None) -> list[Cell]:
    """List a suite's cells. Those of `ablations` are other suites', with and without each mechanism."""
    if name != "ablations":
        return cells_of(name, SUITES[name].grids, systems, draws)
    cells = (cell for one in ABLATIONS for cell in cells_of(one.suite, one.grids, systems or one.systems(), draws))
    return list(dict.fromkeys(cells))

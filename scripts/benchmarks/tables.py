"""The published tables. An entry appears once all of its planned draws are current, so that none can be picked."""

from collections.abc import Callable, Hashable, Sequence
from statistics import fmean
from typing import Any

from .cells import Cell, System
from .comparisons import comparison, difference, pairs
from .markdown import paragraphs, table
from .measures.quality import Figures
from .results import Results
from .suites import ABLATIONS, BASELINE, FROZEN, HEAD_SETS, OTHER_TASKS, SETFIT_SETS, cells_of, data_set_of, planned

Entries = dict[Any, list[Figures]]
DEFAULT = System()
PEER_NAMES = {
    "stock": "Tuned stock, small encoder",
    "stock-base": "Tuned stock, base-size encoder",
    "stock-int8": "Tuned stock, ONNX Runtime int8",
    "tfidf": "TF-IDF",
    "setfit": "SetFit",
}
# Each row's suite, the conditions of its sets, and its system.
_ACCURACY_ROWS = {
    "MiniLM, stock head": ("heads", ":minilm:defaults", "stock-head"),
    "MiniLM, `pooler`": ("heads", ":minilm:defaults", "head=pooler"),
    "MiniLM, `blend_cnn`": ("heads", ":minilm:defaults", "head=blend_cnn"),
    "MiniLM, **`blend`**": ("heads", ":minilm:defaults", "head=blend"),
    "MiniLM, stock head, tuned": ("heads", ":minilm:tuned", "stock-head"),
    "BERT, stock head": ("heads", ":bert:defaults", "stock-head"),
    "BERT, **`blend`**": ("heads", ":bert:defaults", "head=blend"),
    "BERT, stock head, tuned": ("heads", ":bert:tuned", "stock-head"),
    "TF-IDF": ("accuracy", "", "tfidf"),
    "**`TextClassifier()`**": ("accuracy", "", "default"),
}
_COST_FIGURES = {"cpu_seconds": ",.0f", "megabytes": ",.0f", "score": ".1f"}
_COST_COLUMNS = {"CPU seconds": ("cpu_seconds", "{:,.0f}"), "Peak MB": ("megabytes", "{:,.0f}")}
_INTERFACES = {
    "stock": "The stock `pipeline`, on the stock head",
    "pipeline": "The stock `pipeline`, on our model",
    "predict_proba": "`predict_proba`",
    "serve": "The server",
    "fit": "`fit`, on as many rows",
    "predict": "The `predict` command",
    "summarise": "The `summarise` command",
    "review": "The `review` command",
    "int8": "`predict` on the int8 export",
    "fastest": "`predict` on the fastest export",
    "static": "`predict` on the static export",
    "first question": "Labelling: the first question",
    "answer": "Labelling: each later one",
}
_ENCODERS = {"minilm": "MiniLM", "bert": "BERT-base"}


def title(system: System) -> str:
    if system.peer:
        return PEER_NAMES.get(system.peer, system.peer)
    return "The default" if system == DEFAULT else f"`{system}`"


def entries(results: Results, suite: str, key: Callable[[Cell], Hashable]) -> Entries:
    """The figures of a suite's cells, grouped by `key`. Timed cells must all be from one machine, the latest."""
    machine = results.shown_machine(suite)
    groups: dict[Hashable, list[Any]] = {}
    for cell in planned(suite):
        groups.setdefault(key(cell), []).append(results.find(cell, machine))
    return {name: [record["figures"] for record in group] for name, group in groups.items() if all(group)}


def _mean(draws: Sequence[Figures], figure: str, form: str = "{:.1f}") -> str | None:
    values = [draw[figure] for draw in draws if figure in draw]
    return form.format(fmean(values)) if values else None


def _columns(corner: str, found: Entries, columns: dict[str, tuple[str, str]]) -> str:
    """A row for each entry. `columns` gives each heading's figure, and the form of its mean."""
    rows = [[name, *(_mean(draws, *column) for column in columns.values())] for name, draws in found.items()]
    return table([corner, *columns], rows)


def _timed(results: Results, suite: str, text: str) -> str:
    return text and paragraphs(text, f"The machine: {results.shown_machine(suite)}.")


def _lead(results: Results, cells: Sequence[Cell], system: System, against: System) -> str:
    """A sentence on two systems over the same draws. It speaks of a lead only where the 95% interval shows one."""
    own = [cell for cell in cells if cell.system == system and cell._replace(system=against) in cells]
    paired = pairs(results, own, against)
    if not own or len(paired) < len(own):
        return ""
    # A set's draws share its test rows, whose luck does not average out, so each set counts once.
    sets = dict.fromkeys(cell.set for cell in own)
    found = difference([fmean(pair.gap for pair in paired if pair.cell.set == name) for name in sets])
    verdict = {"better": "it is ahead", "worse": "it is behind"}.get(found.verdict, "no lead is shown")
    return (
        f"{title(system)} differs from {title(against)} by {found} points over {len(sets)} sets, so {verdict}. "
        f"Its worst draw is {min(pair.gap for pair in paired):+.1f}."
    )


def _scores(results: Results, suite: str, cells: Sequence[Cell], systems: Sequence[System] = ()) -> str:
    """A row for each system and a column for each set and size, with the mean score, and the worst draw's after it."""
    found = entries(results, suite, lambda cell: cell._replace(seed=0))
    columns = list(dict.fromkeys((cell.set, cell.size) for cell in cells))
    rows, has_ours = [], False
    for system in systems or dict.fromkeys(cell.system for cell in cells):
        scores = [
            [draw["score"] for draw in found.get(Cell(suite, name, system, size, 0), [])] for name, size in columns
        ]
        shown = [f"{fmean(own):.1f}" + f" ({min(own):.1f})" * (len(own) > 1) if own else None for own in scores]
        rows.append([title(system), *shown])
        has_ours |= any(scores) and not system.peer
    if not has_ours:  # peers alone say nothing of the product
        return ""
    return table(["", *(f"{name}, {size:,}" for name, size in columns)], rows)


def _with_leads(results: Results, suite: str, cells: Sequence[Cell]) -> str:
    peers = dict.fromkeys(cell.system for cell in cells if cell.system.peer)
    return paragraphs(
        _scores(results, suite, cells), " ".join(_lead(results, cells, DEFAULT, p) for p in peers).strip()
    )


def check(results: Results) -> str:
    cells, baseline = planned("check", [DEFAULT]), System.parse(BASELINE)
    return comparison(results, cells, baseline) if len(pairs(results, cells, baseline)) == len(cells) else ""


def ablations(results: Results) -> str:
    rows = []
    for ablation in ABLATIONS:
        mechanism, system, where, grids, suite = ablation
        whole, lacking = ablation.systems()
        cells = cells_of(suite, grids, [lacking])
        gains = [-pair.gap for pair in pairs(results, cells, whole)]
        if len(gains) == len(cells):
            gain = difference(gains)
            rows.append([mechanism, f"`{system}`", where, len(gains), gain, gain.verdict, f"{min(gains):+.1f}"])
    head = ["Mechanism", "Switched off by", "Measured on", "Draws", "Gain", "Verdict", "Its lowest gain in a draw"]
    return table(head, rows)


def _accuracy_rows(results: Results, sets: Sequence[str]) -> dict[str, list[float]]:
    """Each system's score on every one of the sets, where it has them all."""
    rows = {}
    for name, (suite, conditions, system) in _ACCURACY_ROWS.items():
        cells = [Cell(suite, data_set + conditions, System.parse(system), 1000, 0) for data_set in sets]
        scores = [record["figures"]["score"] for record in map(results.find, cells) if record]
        if len(scores) == len(cells) and set(cells) <= set(planned(suite)):
            rows[name] = scores
    return rows


def accuracy(results: Results) -> str:
    found = _accuracy_rows(results, HEAD_SETS).items()
    return table(["", *HEAD_SETS, "Mean"], [[name, *map("{:.1f}".format, [*own, fmean(own)])] for name, own in found])


def other_tasks(results: Results) -> str:
    found = _accuracy_rows(results, OTHER_TASKS).items()
    return table(["", *OTHER_TASKS], [[name, *map("{:.1f}".format, own)] for name, own in found])


def step(results: Results) -> str:
    found = entries(results, "step", lambda cell: f"{_ENCODERS[cell.set.partition(':')[2]]}: {title(cell.system)}")
    columns = {"A stock step, in ms": ("stock_ms", "{:.0f}"), "Ours takes": ("extra", "{:+.1f}%")}
    return _timed(results, "step", _columns("", found, columns))


def few_rows(results: Results) -> str:
    parts: dict[int | None, list[Cell]] = {}
    for cell in planned("few-rows"):
        parts.setdefault(cell.size if cell.set in SETFIT_SETS else None, []).append(cell)
    return paragraphs(*(_with_leads(results, "few-rows", part) for part in parts.values()))


def trust(results: Results) -> str:
    rows = []
    for condition, draws in entries(results, "trust", lambda cell: cell.set.partition(":")[2]).items():
        if claims := [draw for draw in draws if draw]:
            overclaim = difference([draw["overclaim"] for draw in claims])
            shares = [
                _mean(claims, name, "{:.0f}%") for name in ("holds", "missed", "routed", "hindsight", "recall_kept")
            ]
            rows.append([condition, f"{len(claims)} of {len(draws)}", overclaim, *shares])
    head = ["Condition", "Draws with a score", "Claimed minus true", "The interval holds", "The target is missed"]
    return table([*head, "Routed", "Hindsight", "The rare label is kept"], rows)


def labelling(results: Results) -> str:
    found = entries(results, "labelling", lambda cell: f"{cell.set}: {title(cell.system)}")
    columns = {f"After {count}": (f"after {count}", "{:.1f}") for count in (50, 100, 300)}
    return _columns("", dict(sorted(found.items())), columns | {"The interval holds": ("holds", "{:.0f}%")})


def traffic(results: Results) -> str:
    found = entries(results, "traffic", lambda cell: f"`{cell.set}`")

    def having(condition: str) -> Entries:
        return {name: draws for name, draws in found.items() if condition in name}

    routed = {"Routed by default": ("routed", "{:.1f}%"), "Of those, right": ("precision", "{:.1f}%")}
    checked = {
        "Routed after 150 checked rows": ("checked", "{:.1f}%"),
        "Draws that meet the target": ("met", "{:.0f}%"),
        "Hindsight routes": ("hindsight", "{:.1f}%"),
    }
    weeks = {
        "A new topic is mistaken for a rise": ("called rising", "{:.0f}%"),
        "The new topic's range holds": ("topic holds", "{:.0f}%"),
        "A true rise is found": ("growth found", "{:.0f}%"),
    }
    return paragraphs(
        _columns("Without `--other`", having(":checked"), routed | checked),
        _columns("With `--other`", having(":other"), {"Accuracy": ("accuracy", "{:.1f}")} | routed),
        _columns("Share of the weeks", having(":weeks"), weeks),
    )


def shares(results: Results) -> str:
    found = entries(results, "shares", lambda cell: data_set_of(cell).name)
    errors = {
        "Counting the answers": ("counted", "{:.2f}"),
        "Ours, none checked": ("corrected", "{:.2f}"),
        "Its range holds": ("corrected holds", "{:.0f}%"),
        "150 checked rows alone": ("sampled", "{:.2f}"),
        "Ours, 150 checked": ("checked", "{:.2f}"),
        "That range holds": ("checked holds", "{:.0f}%"),
    }
    topics = {"The new topic is found": ("found", "{:.0f}%"), "False alarms in other weeks": ("false alarm", "{:.0f}%")}
    return paragraphs(_columns("Error, in points", found, errors), _columns("", found, topics))


def speed(results: Results) -> str:
    found = entries(results, "speed", lambda cell: f"{cell.set}: {title(cell.system)}")
    columns = {
        "Macro-F1": ("score", "{:.1f}"),
        "Texts a second": ("rate", "{:,.0f}"),
        "Times the `pipeline`": ("ratio", "{:,.1f}"),
        "One text, in ms": ("one_text_ms", "{:.2f}"),
    }
    return _timed(results, "speed", _columns("", found, columns))


def same_size(results: Results) -> str:
    columns = {
        "Texts a second": ("rate", "{:,.0f}"),
        "Times the `pipeline`": ("ratio", "{:.1f}"),
        "Likewise, one text at a time": ("one_text_ratio", "{:.1f}"),
    }
    return _timed(results, "pipeline", _columns("", entries(results, "pipeline", lambda cell: cell.set), columns))


def fastest(results: Results) -> str:
    columns = {
        "Texts a second": ("rate", "{:,.0f}"),
        "Times stock int8": ("ratio", "{:.1f}"),
        "Macro-F1": ("score", "{:.1f}"),
        "The original's": ("original", "{:.1f}"),
    }
    return _timed(results, "fastest", _columns("", entries(results, "fastest", lambda cell: cell.set), columns))


def interfaces(results: Results) -> str:
    found = entries(results, "interfaces", lambda cell: f"{cell.size:,} texts")
    rows = [[words, *(_mean(draws, name, "{:.2f}") for draws in found.values())] for name, words in _INTERFACES.items()]
    return _timed(results, "interfaces", table(["Seconds", *found], rows) if found else "")


def many_labels(results: Results) -> str:
    return _columns("", entries(results, "labels", lambda cell: f"{cell.size:,} labels"), _COST_COLUMNS)


def cost(results: Results) -> str:
    """The default beside the last release, in each draw that one machine measured for both."""
    rows, shares, gains = [], [], []
    for cell in planned("cost", [DEFAULT]):
        own = results.find(cell)
        if own and (released := results.find(cell._replace(system=System.parse(BASELINE)), own["machine"])):
            now, then = own["figures"], released["figures"]
            shares.append(now["cpu_seconds"] / then["cpu_seconds"])
            gains.append(now["score"] - then["score"])
            both = (f"{now[name]:{form}} ({then[name]:{form}})" for name, form in _COST_FIGURES.items())
            rows.append([f"{cell.set}, {cell.size:,} rows", f"{shares[-1]:.2f}", *both])
    text = table(["", "Time, over the last release's", "CPU seconds", "Peak MB", "Macro-F1"], rows)
    return text and paragraphs(
        text, f"The mean ratio is {fmean(shares):.2f}, and the mean change in macro-F1 {fmean(gains):+.1f}."
    )


def frozen_cost(results: Results) -> str:
    found = entries(results, "cost", lambda cell: (cell.size, cell.system))
    rows = {f"{size:,} rows": draws for (size, system), draws in found.items() if system == System.parse(FROZEN)}
    return _columns("", rows, _COST_COLUMNS)


def update(results: Results) -> str:
    ways = {"afresh": "trained afresh", "kept": "updated with its rows", "hub": "updated without them"}
    columns = {"Accuracy on the old labels": "old", "On the new one": "new", "CPU seconds": "seconds"}
    rows = [
        [f"{name}: {words}", *(_mean(draws, f"{way} {figure}") for figure in columns.values())]
        for name, draws in entries(results, "update", lambda cell: cell.set).items()
        for way, words in ways.items()
    ]
    return table(["", *columns], rows)


def scale(results: Results) -> str:
    found = entries(results, "scale", lambda cell: f"{cell.set}, {cell.size:,} rows: {title(cell.system)}")
    columns = {
        "Seconds": ("seconds", "{:,.0f}"),
        "CPU seconds": ("cpu_seconds", "{:,.0f}"),
        "Peak MB": ("megabytes", "{:,.0f}"),
        "Macro-F1": ("score", "{:.1f}"),
    }
    return _timed(results, "scale", _columns("", found, columns))


def serving(results: Results) -> str:
    columns = {
        "Requests a second": ("rate", "{:,.0f}"),
        "Times the plain route": ("ratio", "{:.1f}"),
        "One client: p50, in ms": ("p50_ms", "{:.1f}"),
        "p99": ("p99_ms", "{:.1f}"),
        "MB": ("megabytes", "{:,.0f}"),
    }
    found = entries(results, "serving", lambda cell: title(cell.system))
    return _timed(results, "serving", _columns("", found, columns))


# By the name that a page's marker gives: the suite that fills it, and how.
TABLES: dict[str, tuple[str, Callable[[Results], str]]] = {
    "check": ("check", check),
    "ablations": ("ablations", ablations),
    "accuracy": ("accuracy", accuracy),
    "other-tasks": ("accuracy", other_tasks),
    "step": ("step", step),
    "trust": ("trust", trust),
    "traffic": ("traffic", traffic),
    "labelling": ("labelling", labelling),
    "shares": ("shares", shares),
    "speed": ("speed", speed),
    "pipeline": ("pipeline", same_size),
    "fastest": ("fastest", fastest),
    "interfaces": ("interfaces", interfaces),
    "labels": ("labels", many_labels),
    "cost": ("cost", cost),
    "frozen-cost": ("cost", frozen_cost),
    "update": ("update", update),
    "scale": ("scale", scale),
    "serving": ("serving", serving),
    "few-rows": ("few-rows", few_rows),
}

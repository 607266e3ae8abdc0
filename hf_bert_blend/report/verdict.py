"""The result in plain sentences, for the terminal, the page and the card alike."""

from ..records import Against, Results
from ..tasks import task_of
from .results import metric_name

_FEW_ROUTED = 0.1
_ENOUGH_ROUTED = 0.75
_MANY_SUSPECTS = 0.02
_WORTHWHILE_GAIN = 0.01


def percent(share: float | None, digits: int = 0) -> str:
    return "–" if share is None else f"{share:.{digits}%}"


def target_percent(target: float) -> str:
    return f"{target * 100:g}%"


def per_thousand(count: int, rows: int) -> str:
    """Rounded, but never down to none."""
    return f"{max(round(1000 * count / rows), min(count, 1)):,}"


def _within_reach(results: Results) -> str:
    """What a lower target would route, and what the chosen one would take."""
    routing = results.get("routing")
    rows = results["rows"].get("test", 0)
    target = routing["target_precision"] if routing else 0
    lower = [row for row in results.get("routing_table", []) if row["target_precision"] < target and row["routed"]]
    more = results["outlook"]["labels_to_target"] if "outlook" in results else None
    parts = [
        f"at {target_percent(row['target_precision'])} right, {row['routed'] / rows:.0%} could be routed"
        for row in lower[-1:]
    ]
    parts += [f"about {more:,} more labelled rows may reach {target_percent(target)}"] if more else []
    return f" {'; '.join(parts).capitalize()}." if parts else ""


def routing_sentence(results: Results) -> str:
    routing = results.get("routing")
    if not routing or (results.get("from_names") and not routing["certifying_rows"]):
        return "Every answer is marked for review."
    target = target_percent(routing["target_precision"])
    have = routing["certifying_rows"]
    need = routing["rows_needed"]
    is_certified = routing.get("certified", True)
    if have < need:
        return (
            f"Every text goes to review: showing {target} precision needs at least {need:,} labelled rows"
            f"{' set aside for it' if is_certified else ''}, and there are {have:,}.{_within_reach(results)}"
        )
    if routing["threshold"] is None:
        cause = f"on {have:,} rows{' set aside' if is_certified else ''}, no threshold was shown to be {target} right"
        return f"Every text goes to review: {cause}.{_within_reach(results)}"
    source = "" if "within" in results.get("export", {}) else " from the training rows"
    standing = "" if is_certified else f" That is an estimate{source}, not a guarantee."
    if "routed" not in routing:
        threshold = routing["threshold"]
        return f"Answers with a confidence of {threshold:.3f} or more are routed, for {target} precision.{standing}"
    rows = results["rows"]["test"]
    return (
        f"Of 1,000 texts, {per_thousand(routing['routed'], rows)} are routed without a person, about "
        f"{per_thousand(routing['wrong'], rows)} of them wrongly; the rest go to review.{standing}"
    )


def verdict(results: Results) -> list[str]:
    if not results["metrics"]:
        first = "The model learnt from label names, and" if results.get("from_names") else "The model is trained, but"
        return [f"{first} has no score.", routing_sentence(results), "Check its answers yourself."]
    task = task_of(results["task"])
    first, *others = task.sentences(results)
    return [first, *([routing_sentence(results)] if task.routes else []), *others]


def good_for(results: Results) -> str:
    routing = results.get("routing")
    kinds = results.get("caution_kinds", [])
    if "collapsed" in kinds or "interrupted" in kinds:
        return "Not ready for use."
    if not results["metrics"]:
        return "Good for a first sorting, which a person then checks."
    task = task_of(results["task"])
    at_random = task.exclusive / max(len(results["per_label"]), 1)
    guess = max(results["yardsticks"]["commonest"]["metrics"][task.headline], at_random)
    if results["intervals"][task.headline][0] <= guess:
        return "Not ready for use: it is not shown to beat a guess."
    if not task.routes:
        return "Good for ranking texts and for rough estimates."
    share = routing.get("coverage", 0) if routing else 0
    if share < _FEW_ROUTED:
        return "Good for suggesting labels, which a person then confirms."
    return (
        f"Good for labelling {'most' if share > 0.5 else 'some'} texts on its own, and passing the others to a person."
    )


def next_step(results: Results) -> str | None:
    """The one thing that would help the most. None for a model that is only being scored."""
    kinds = results.get("caution_kinds", [])
    routing = results.get("routing")
    outlook = results.get("outlook")
    label_more = "`bert-blend review` picks the rows that would teach it the most"
    if "train" not in results["rows"] or "collapsed" in kinds or "interrupted" in kinds:
        return None
    if not results["metrics"]:
        return f"To do next: label some rows and train again. {label_more}."
    if results.get("twin_labels"):
        first, second = results["twin_labels"][0]["labels"]
        return f"To do next: decide whether {first!r} and {second!r} are one label. The model cannot tell them apart."
    # Where more rows would bring much, most of the suspects are the model's own mistakes.
    many = max(_MANY_SUSPECTS, outlook["gain_if_doubled"] if outlook else 0) * results["rows"]["train"]
    if (suspects := results.get("suspects", 0)) >= max(many, 5):
        return f"To do next: about {suspects:,} labels look wrong. Check suspects.csv from the top, and train again."
    routes_few = bool(routing and routing.get("coverage", 0) < _ENOUGH_ROUTED)
    if outlook and outlook["gain_if_doubled"] >= _WORTHWHILE_GAIN and (routes_few or not routing):
        return f"To do next: label more rows. {label_more}."
    if routing and routing["threshold"] is not None and not routing.get("certified", True):
        return "To do next: put it to use, and certify the threshold on new labelled rows with `bert-blend calibrate`."
    return "To do next: put it to use, and feed corrections back each week with `bert-blend review`."


def against_sentence(found: Against) -> str:
    standing = {"better": "is better than", "worse": "is worse than"}.get(
        found["verdict"], "is not shown to differ from"
    )
    low, high = found["interval"]
    return (
        f"This model {standing} the other: {metric_name(found['metric'])} {found['this']:.3f} against "
        f"{found['other']:.3f} on {found['rows']:,} rows (the difference is likely {low:+.3f} to {high:+.3f}). "
        f"It mends {found['fixed']:,} rows and spoils {found['broken']:,}."
    )

"""The result in three plain sentences, for the terminal, the page and the card alike."""

from ..records import Results
from ..tasks import task_of


def percent(share: float | None, digits: int = 0) -> str:
    return "–" if share is None else f"{share:.{digits}%}"


def target_percent(target: float) -> str:
    return f"{target * 100:g}%"


def per_thousand(count: int, rows: int) -> str:
    """Rounded, but never down to none."""
    return f"{max(round(1000 * count / rows), min(count, 1)):,}"


def routing_sentence(results: Results) -> str:
    routing = results.get("routing")
    if not routing:
        return "Every answer is marked for review."
    target, have, need = target_percent(routing["target_precision"]), routing["certifying_rows"], routing["rows_needed"]
    if have < need:
        return (
            f"Every text goes to review: showing {target} precision needs at least {need:,} labelled rows set aside "
            f"for it, and there are {have:,}."
        )
    if routing["threshold"] is None:
        return f"Every text goes to review: on {have:,} rows set aside, no threshold was shown to be {target} right."
    if "routed" not in routing:
        return f"Answers with a confidence of {routing['threshold']:.3f} or more are routed, for {target} precision."
    rows = results["rows"]["test"]
    return (
        f"Of 1,000 texts, {per_thousand(routing['routed'], rows)} are routed without a person, about "
        f"{per_thousand(routing['wrong'], rows)} of them wrongly; the rest go to review."
    )


def verdict(results: Results) -> list[str]:
    if not results["metrics"]:
        return ["The model is trained, but has no score.", routing_sentence(results), "Check its answers yourself."]
    task = task_of(results["task"])
    first, *others = task.sentences(results)
    return [first, *[routing_sentence(results)] * task.routes, *others]

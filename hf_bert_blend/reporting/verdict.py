"""The result in three plain sentences, for the terminal, the page and the card alike."""

from typing import Any


def percent(share: float | None, digits: int = 0) -> str:
    return "–" if share is None else f"{share:.{digits}%}"


def target_percent(target: float) -> str:
    return f"{target * 100:g}%"


def per_thousand(count: int, rows: int) -> str:
    """Rounded, but never down to none."""
    return f"{max(round(1000 * count / rows), min(count, 1)):,}"


def routing_sentence(results: dict[str, Any]) -> str:
    routing = results.get("routing")
    if not routing:
        return "Every answer is marked for review."
    target, have, need = target_percent(routing["target_precision"]), routing["certifying_rows"], routing["rows_needed"]
    if have < need:
        return (
            f"Every ticket goes to review: showing {target} precision needs at least {need:,} labelled rows set aside "
            f"for it, and there are {have:,}."
        )
    if routing["threshold"] is None:
        return f"Every ticket goes to review: on {have:,} rows set aside, no threshold was shown to be {target} right."
    if "routed" not in routing:
        return f"Answers with a confidence of {routing['threshold']:.3f} or more are routed, for {target} precision."
    rows = results["rows"]["test"]
    return (
        f"Of 1,000 tickets, {per_thousand(routing['routed'], rows)} are routed without a person, about "
        f"{per_thousand(routing['wrong'], rows)} of them wrongly; the rest go to review."
    )


def verdict(results: dict[str, Any]) -> list[str]:
    metrics = results["metrics"]
    if not metrics:
        return ["The model is trained, but has no score.", routing_sentence(results), "Check its answers yourself."]
    rows, is_amount = results["rows"]["test"], results["task"] == "regression"
    name = "mae" if is_amount else "accuracy"

    def spelt(value: float) -> str:
        return f"{value:,.0f}" if is_amount and value >= 100 else f"{value:.3g}" if is_amount else percent(value, 1)

    low, high = map(spelt, results["intervals"][name])
    others = {kind: spelt(found["metrics"][name]) for kind, found in results["yardsticks"].items()}
    if is_amount:
        keywords = f", and a keyword model by {others['keywords']}" if "keywords" in others else ""
        return [
            f"On {rows:,} test rows the model is off by {spelt(metrics[name])} on average (likely {low} to {high}).",
            f"The rank correlation of its answers with the true values is {metrics['spearman']:.2f}, where 1 is best.",
            f"Always answering the average is off by {others['commonest']}{keywords}.",
        ]
    what = "gets every label right on" if results["task"] == "multi_label" else "is right on"
    keywords = f", and a keyword model {others['keywords']}" if "keywords" in others else ""
    return [
        f"The model {what} {spelt(metrics[name])} of {rows:,} test rows (likely {low} to {high}).",
        routing_sentence(results),
        f"Always answering the commonest label gets {others['commonest']}{keywords}.",
    ]

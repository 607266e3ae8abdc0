"""The result in plain sentences, for the terminal, the page and the card alike."""

import numpy as np

from ..base.cautions import listed
from ..base.records import Against, LabelResult, Results, Routing
from ..base.tasks import task_of
from ..stats.intervals import share_interval
from ..stats.selective_prediction import RISK, is_estimated
from .results import metric_name

_FEW_ROUTED = 0.1
_RARE_SHARE = 0.1  # of the rows. A rare label also has under half of an even share
_LEAKING_SHARE = 0.1  # of a rare label's rows
_NAMED_LABELS = 3
_FAR_BEHIND = 0.15  # the keyword model, in the headline metric
_SELDOM_RIGHT = 1 / 3  # so that a suggestion costs a person more than it saves


def percent(share: float | None, digits: int = 0) -> str:
    """Rounded as the same figure is in a table of scores."""
    return "–" if share is None else f"{round(share, digits + 2):.{digits}%}"


def target_percent(target: float) -> str:
    return f"{target * 100:g}%"


def per_thousand(count: int, rows: int) -> str:
    """Rounded, but never down to none."""
    return f"{max(round(1000 * count / rows), min(count, 1)):,}"


def _guess(results: Results) -> float:
    """The headline metric of the best answer that ignores the text."""
    task = task_of(results["task"])
    fixed = results["yardsticks"]["commonest"]["metrics"]
    return max(fixed[task.headline], task.exclusive / max(len(results["per_label"]), 1))


def beats_a_guess(results: Results) -> bool:
    return bool(results["metrics"]) and results["intervals"][task_of(results["task"]).headline][0] > _guess(results)


def _within_reach(results: Results) -> str:
    """What a lower target would route, and what the chosen one would take."""
    if not beats_a_guess(results):
        return ""  # always giving the commonest label can meet a target too
    routing = results.get("routing")
    target = routing["target_precision"] if routing else 0
    lower = [row for row in results.get("routing_table", []) if row["target_precision"] < target and row["routed"]]
    # Where some rows were picked, the next step says how many random ones are wanted.
    more = "outlook" in results and not results["rows"].get("chosen") and results["outlook"]["labels_to_target"]
    sentences = [
        f" With a target of {target_percent(row['target_precision'])}, {row['coverage']:.0%} could be routed, and "
        f"{percent(row['precision'], 1)} of those were right."
        for row in lower[-1:]
    ]
    if lower and _rare_labels(results):
        sentences.append(" Rare labels may then slip through: evaluate with that --target-precision says how much.")
    sentences += [f" About {more:,} more rows, labelled at random, may reach {target_percent(target)}."] if more else []
    return "".join(sentences)


def routing_sentence(results: Results) -> str:
    routing = results.get("routing")
    if not routing or not (results["metrics"] or routing["certifying_rows"]):
        return "Every answer is marked for review."
    target = target_percent(routing["target_precision"])
    have = routing["certifying_rows"]
    need = routing["rows_needed"]
    kind = "" if is_estimated(routing) else " set aside"
    kind = kind or (" drawn at random" if results["rows"].get("chosen") else "")
    if have < need:
        return (
            f"Every text goes to review: showing {target} precision needs at least {need:,} labelled rows{kind}, "
            f"and there are {have:,}.{_within_reach(results)}"
        )
    if routing["threshold"] is None:
        cause = f"on {have:,} rows{kind}, no threshold was shown to be {target} right"
        return f"Every text goes to review: {cause}.{_within_reach(results)}"
    if "routed" not in routing:
        source = "" if "within" in results.get("export", {}) else " from the training rows"
        standing = f" That is an estimate{source}, not a guarantee." if is_estimated(routing) else ""
    elif results.get("out_of_fold"):
        standing = " That is an estimate from the training rows, not a guarantee."
    else:
        is_fitted_here = results.get("export", {}).get("static") and is_estimated(routing)
        standing = " That is an estimate from the rows that set it, not a guarantee." if is_fitted_here else ""
    if "routed" not in routing:
        threshold = routing["threshold"]
        return f"Answers with a confidence of {threshold:.3f} or more are routed, for {target} precision.{standing}"
    rows = results["rows"]["test"]
    return (
        f"Of 1,000 texts, {per_thousand(routing['routed'], rows)} are routed without a person, about "
        f"{per_thousand(routing['wrong'], rows)} of them wrongly; the rest go to review.{standing}"
    )


def _label_routing_sentences(results: Results) -> list[str]:
    if not (found := results.get("label_routing")) or not found["routed"]:
        return []
    left = (found["cells"] - found["routed"]) / results["rows"]["test"]
    labels = results["per_label"]
    slipped = sum(row.get("slipped", 0) for row in labels) / max(sum(row["rows"] for row in labels), 1)
    sure = found.get("routed_yeses", 0) / max(found.get("yeses", 0), 1)
    given = f"It is sure of {percent(sure)} of the labels that it gives." if sure >= 0.005 else ""
    return [
        f"A person need not check every label of a text. On average the model is unsure of {left:.1f} of its "
        f"{len(results['labels']):,} labels, and right on {percent(1 - found['wrong'] / found['routed'], 1)} of the "
        f"others. {given or 'It is only ever sure that a label does not apply.'} Checking only the unsure labels "
        f"would miss {percent(slipped)} of the true ones."
    ]


def _rare_labels(results: Results) -> list[LabelResult]:
    """Those without a floor, the one that slips through most first."""
    routing = results.get("routing")
    floored = {floor["label"] for floor in routing.get("floors", [])} if routing else set()
    even = 1 if task_of(results["task"]).takes_several else 1 / max(len(results["labels"]), 1)
    most = min(_RARE_SHARE, even / 2) * results["rows"].get("test", 0)
    rare = [row for row in results.get("per_label", []) if row["rows"] <= most and "slipped" in row]
    rare = [row for row in rare if row["label"] not in floored]
    return sorted(rare, key=lambda row: -row["slipped"] / (row["rows"] + 2))  # 1 of 1 says less than 8 of 10


def leaking_labels(results: Results) -> list[LabelResult]:
    """The rare labels that routing loses much of. Among many, one row that slips is bound to turn up."""
    rare = _rare_labels(results)
    fewest = min(len(rare), _NAMED_LABELS)
    return [row for row in rare if row["slipped"] >= max(_LEAKING_SHARE * row["rows"], fewest)]


def _slipping(row: LabelResult) -> str:
    highest = share_interval(np.arange(row["rows"]) < row["slipped"])[1]
    counts = f"{row['slipped']:,} of {row['rows']:,} rows, so it may be up to {highest:.0%}"
    return f"{row['slipped'] / row['rows']:.0%} of {row['label']!r} ({counts})"


def _slip_sentences(results: Results) -> list[str]:
    routing = results.get("routing")
    if not routing or not (routing.get("routed") or routing.get("floors") or "label_routing" in results):
        return []
    sentences = []
    for floor in routing.get("floors", []):
        label, rows = floor["label"], floor["rows"]
        promise = f"At least {target_percent(floor['min_recall'])} of {label!r} should get that label or go to review"
        if not floor["below"]:
            sentences.append(f"{promise}. With only {rows} of its rows to go by, no text is routed away from it.")
            continue
        own = [row for row in results.get("per_label", []) if row["label"] == label]
        found = "".join(f" Here {row['slipped']:,} of its {row['rows']:,} rows slipped through." for row in own)
        for held in (row["held_back"] for row in own if "held_back" in row):
            found += f" It keeps {held / results['rows']['test']:.0%} of all texts for review."
        sentences.append(f"{promise}, as estimated from {rows:,} rows.{found}")
    if rare := _rare_labels(results):
        named = map(_slipping, rare[:_NAMED_LABELS])
        rest = f" The report has the other {len(rare) - _NAMED_LABELS:,}." if rare[_NAMED_LABELS:] else ""
        start = "How much of a rare label slips through, missed and unreviewed"
        start = "Of the rare labels, that would miss" if results.get("label_routing", {}).get("routed") else start
        sentences.append(f"{start}: {'; '.join(named)}.{rest}")
    return sentences


def _never_found(results: Results) -> list[str]:
    rows = results.get("per_label", [])
    lost = [row["label"] for row in rows if not row["recall"]]
    return [f"It never finds {len(lost):,} of the {len(rows):,} labels: {listed(lost, 12)}."] if lost else []


def _machine_sentences(results: Results) -> list[str]:
    if not (found := results.get("machine_labels")):
        return []
    task = task_of(results["task"])
    metric = metric_name(task.headline)
    if "rows" not in found:
        right = (
            "Too few of the scored rows have a machine label to say how right those are: run the machine on them too. "
            f"A model that learns from machine labels alone has a {metric} of {found['taught_alone']:.2f} on your rows."
        )
    elif task.exclusive:
        right = (
            f"On the {found['rows']:,} scored rows that both labelled, the machine labels are right on "
            f"{percent(found['metrics']['accuracy'])}, and this model on {percent(found['model_metrics']['accuracy'])}."
        )
    else:
        right = (
            f"On the {found['rows']:,} scored rows that both labelled, the machine labels have a {metric} of "
            f"{found['metrics'][task.headline]:.2f}, and this model has {found['model_metrics'][task.headline]:.2f}."
        )
    if slip := found.get("commonest_mistake"):
        given, label = slip["given"], slip["label"]
        right += f" The machine's commonest mistake is {given!r} for {label!r}, on {slip['rows']:,} rows."
    if found["weight"] is None:
        return [right, "Your rows did not bear the machine labels out, so the model did not learn them."]
    return [
        right,
        f"It learnt from {found['used']:,} machine labels, as far as your rows bore them out. Only yours score it.",
    ]


def verdict(results: Results) -> list[str]:
    if not results["metrics"]:
        first = "The model learnt from label names, and" if results.get("from_names") else "The model is trained, but"
        sentences = [f"{first} has no score.", routing_sentence(results), *_machine_sentences(results)]
        return [*sentences, "Check its answers yourself."]
    task = task_of(results["task"])
    first, *others = task.sentences(results)
    if not task.routes:
        return [first, *others, *_machine_sentences(results)]
    routed = [routing_sentence(results), *_label_routing_sentences(results), *_slip_sentences(results)]
    return [first, *others, *routed, *_never_found(results), *_machine_sentences(results)]


def misses_target(results: Results) -> bool:
    """Whether fewer of the routed rows were right than was promised. Rows that review picked cannot show that."""
    routing = results.get("routing")
    if not routing or (precision := routing.get("precision")) is None:
        return False
    is_fair = results.get("out_of_fold") or "understated" not in results.get("caution_kinds", [])
    return bool(is_fair) and precision < routing["target_precision"]


def _missed_target(routing: Routing) -> str:
    from scipy.stats import binom

    target = routing["target_precision"]
    right = routing["routed"] - routing["wrong"]
    found = f"{percent(routing['precision'], 1)} of the routed texts were right, against {target_percent(target)}"
    if binom.cdf(right, routing["routed"], target) < RISK:
        return f"It misses its target: {found}. Do not let it label texts like these on its own."
    return f"It misses its target on these rows: {found}. With {routing['routed']:,} routed, that may be chance."


def good_for(results: Results) -> str:
    """The headline. It rests only on figures that it or the verdict quotes."""
    routing = results.get("routing")
    kinds = results.get("caution_kinds", [])
    if routing and misses_target(results):
        return _missed_target(routing)
    if "collapsed" in kinds or "interrupted" in kinds:
        return "Not ready for use."
    if not results["metrics"]:
        return "Good for a first sorting, which a person then checks."
    task = task_of(results["task"])
    guess = _guess(results)
    score = results["metrics"][task.headline]
    low, high = results["intervals"][task.headline]
    name = "mean score over the labels (macro-F1, where 1 is best)" if task.routes else "rank correlation"
    figures = f"Its {name} is {score:.2f} (likely {low:.2f} to {high:.2f}), and a guess gets {guess:.2f}"
    if not beats_a_guess(results):
        return f"Not ready for use: it is not shown to beat a guess. {figures}."
    keywords = results["yardsticks"].get("keywords")
    theirs = keywords["metrics"][task.headline] if keywords else 0
    if keywords and keywords["intervals"][task.headline][0] > high and theirs - score > _FAR_BEHIND:
        cause = f"a plain keyword model scores {theirs:.2f}, so this encoder does not suit these texts"
        return f"Not fit for use: {cause}. {figures}."
    if task.exclusive and results["intervals"]["accuracy"][1] < _SELDOM_RIGHT:
        return f"Not fit for use: it is right on only {percent(results['metrics']['accuracy'], 1)} of rows. {figures}."
    if not task.routes:
        return "Good for ranking texts and for rough estimates."
    share = routing.get("coverage", 0) if routing else 0
    if share < _FEW_ROUTED:
        return f"Good for suggesting labels, which a person then confirms. {figures}."
    amount = "most" if share > 0.5 else "some"
    if leaking := leaking_labels(results):
        lost = f"{leaking[0]['slipped'] / leaking[0]['rows']:.0%} of {leaking[0]['label']!r}"
        return f"It can label {amount} texts on its own, but then {lost} would be missed and never reviewed."
    return f"Good for labelling {amount} texts on its own, and passing the others to a person."


def against_sentence(found: Against) -> str:
    standing = {"better": "is better than", "worse": "is worse than"}.get(
        found["verdict"], "is not shown to differ from"
    )
    low, high = found["interval"]
    return (
        f"This model {standing} the other: {metric_name(found['metric'])} {found['this']:.3f} against "
        f"{found['other']:.3f} on {found['rows']:,} rows (the difference is likely {low:+.3f} to {high:+.3f}). "
        f"Rows fixed: {found['fixed']:,}. Rows broken: {found['broken']:,}."
    )

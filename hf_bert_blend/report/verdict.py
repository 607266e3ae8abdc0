"""What a model's results say, in sentences and in one table, for the terminal, the page, the card and a notebook."""

import numpy as np

from ..base.cautions import listed
from ..base.errors import for_caller
from ..base.records import Json, LabelResult, Results, Routing
from ..base.tasks import Task, task_of
from ..stats.intervals import share_interval
from ..stats.selective_prediction import DEFAULT_TARGET, RISK, is_estimated
from .results import metric_name

_FEW_ROUTED = 0.1
_RARE_SHARE = 0.1  # of the rows. A rare label also has under half of an even share
_LEAKING_SHARE = 0.1  # of a rare label's rows
_NAMED_LABELS = 3
_FAR_BEHIND = 0.15  # the keyword model, in the headline metric
_SELDOM_RIGHT = 1 / 3  # so that a suggestion costs a person more than it saves
_BASELINES = {"commonest": "Commonest answer", "keywords": "Keyword model"}


def percent(share: float | None, digits: int = 0) -> str:
    """Write a share as a percentage, rounded as the same figure is in the table of scores."""
    return "–" if share is None else f"{round(share, digits + 2):.{digits}%}"


def target_percent(target: float) -> str:
    return f"{target * 100:g}%"


def per_thousand(count: int, rows: int) -> str:
    """Write how many in 1,000 that is, rounded but never down to none."""
    return f"{max(round(1000 * count / rows), min(count, 1)):,}"


def score_text(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3f}"


def score_table(results: Results) -> list[list[str]]:
    """Return a header and then a row for each metric, with the model's score beside the baselines'."""
    systems = {"This model": results, **{_BASELINES[kind]: scores for kind, scores in results["yardsticks"].items()}}
    table = [["Score (95% interval)", *systems]]
    for name in results["metrics"]:
        figures = (
            map(score_text, (system["metrics"][name], *system["intervals"][name])) for system in systems.values()
        )
        table.append([metric_name(name), *(f"{value} ({low} to {high})" for value, low, high in figures)])
    return table


def _guess(results: Results) -> float:
    """Return the headline metric of the best answer that ignores the text."""
    task = task_of(results["task"])
    commonest = results["yardsticks"]["commonest"]["metrics"][task.headline]
    return max(commonest, task.exclusive / max(len(results["per_label"]), 1))


def labels_never_true(results: Results) -> list[str]:
    """List the labels that the model gave, and that no scored row has. Each counts as 0 in macro-F1."""
    scored = {row["label"] for row in results["per_label"]}
    return [name for name, count in results.get("predicted_counts", {}).items() if count and name not in scored]


def contest_metric(task: Task, results: Results) -> str:
    """Name the metric that the keyword model is compared by. One stray answer must not decide that."""
    return task.headline if not labels_never_true(results) else "weighted_f1" if task.exclusive else "micro_f1"


def beats_a_guess(results: Results) -> bool:
    return bool(results["metrics"]) and results["intervals"][task_of(results["task"]).headline][0] > _guess(results)


def misses_target(results: Results) -> bool:
    """Tell whether fewer of the routed rows were right than was promised. Rows that review picked cannot show that."""
    routing = results.get("routing")
    if not routing or (precision := routing.get("precision")) is None:
        return False
    is_fair = results.get("out_of_fold") or "understated" not in results.get("caution_kinds", [])
    return bool(is_fair) and precision < routing["target_precision"]


def _rare_labels(results: Results) -> list[LabelResult]:
    """List the rare labels that have no floor on recall, the one that slips through most first."""
    routing = results.get("routing")
    floored = {floor["label"] for floor in routing.get("floors", [])} if routing else set()
    even = 1 if task_of(results["task"]).takes_several else 1 / max(len(results["labels"]), 1)
    most = min(_RARE_SHARE, even / 2) * results["rows"].get("test", 0)
    unfloored = [row for row in results.get("per_label", []) if "slipped" in row and row["label"] not in floored]
    rare = [row for row in unfloored if row["rows"] <= most]
    return sorted(rare, key=lambda row: -row["slipped"] / (row["rows"] + 2))  # 1 of 1 says less than 8 of 10


def leaking_labels(results: Results) -> list[LabelResult]:
    """List the rare labels that routing loses much of. Among many, one row that slips is bound to turn up."""
    rare = _rare_labels(results)
    fewest = min(len(rare), _NAMED_LABELS)
    return [row for row in rare if row["slipped"] >= max(_LEAKING_SHARE * row["rows"], fewest)]


def _within_reach(results: Results, target: float) -> str:
    """Say what a lower target would route, and how many more labels this one would take."""
    text = ""
    if lower := [row for row in results.get("routing_table", []) if row["target_precision"] < target and row["routed"]]:
        text += f" With a target of {target_percent(lower[-1]['target_precision'])}, {lower[-1]['coverage']:.0%} could "
        text += f"be routed, and {percent(lower[-1]['precision'], 1)} of those were right."
        if _rare_labels(results):
            text += " Rare labels may then slip through: evaluate with that --target-precision says how much."
    # Where some rows were picked, the next step says how many random ones are wanted.
    if not results["rows"].get("chosen") and (more := results.get("outlook", {}).get("labels_to_target")):
        text += f" About {more:,} more rows, labelled at random, may reach {target_percent(target)}."
    return text


def routing_sentence(results: Results) -> str:
    """Say how many texts need no review or, if all do, why."""
    routing = results.get("routing")
    if not routing or not (results["metrics"] or routing["certifying_rows"]):
        return "Every answer is marked for review."
    target = target_percent(routing["target_precision"])
    if routing["threshold"] is None and routing.get("unlike_share"):
        return "Every text goes to review, since no threshold can be promised for texts that are so unlike these rows."
    if (threshold := routing["threshold"]) is None:
        have, need = routing["certifying_rows"], routing["rows_needed"]
        kind = " drawn at random" * bool(results["rows"].get("chosen")) if is_estimated(routing) else " set aside"
        cause = f"on {have:,} rows{kind}, no threshold was shown to be {target} right"
        if have < need:
            cause = f"showing {target} precision needs at least {need:,} labelled rows{kind}, and there are {have:,}"
        # Always giving the commonest label can meet a target too.
        remedy = _within_reach(results, routing["target_precision"]) if beats_a_guess(results) else ""
        return f"Every text goes to review: {cause}.{remedy}"
    is_counted_on_new_rows = "routed" in routing and not results.get("out_of_fold") and "export" not in results
    caveat = " That is an estimate, not a guarantee." if is_estimated(routing) and not is_counted_on_new_rows else ""
    if "routed" not in routing:
        return f"Answers with a confidence of {threshold:.3f} or more are routed, for {target} precision.{caveat}"
    rows = results["rows"]["test"]
    if routing["target_precision"] != DEFAULT_TARGET:
        caveat += f" The aim is that {target} of the routed texts are right."
    return (
        f"Of 1,000 texts, {per_thousand(routing['routed'], rows)} are routed without a person, about "
        f"{per_thousand(routing['wrong'], rows)} of them wrongly; the rest go to review.{caveat}"
    )


def _open_set_sentences(results: Results) -> list[str]:
    """Say how many rows fit no label, and whether the figures can be expected to hold on real traffic."""
    sentences = []
    other, counts = results.get("other"), results.get("other_rows", {})
    if counts.get("rows"):
        low, high = map(percent, counts["interval"])
        text = f"{percent(counts['share'])} of the rows fit none of its labels (likely {low} to {high})."
        text += f" Of those {counts['rows']:,}, it" + f" answers {other!r} for {counts['found']:,} and" * bool(other)
        text += f" routes {counts['routed']:,}, which count as mistakes." if counts["routed"] else " routes none."
        if other and (mistaken := results.get("predicted_counts", {}).get(other, 0) - counts["found"]) > 0:
            text += f" It also gives that answer to {mistaken:,} row(s) that do fit a label."
        sentences.append(text + " Trained with --other, it could say that no label fits." * (not other))
    elif other:
        given = percent(results.get("predicted_counts", {}).get(other, 0) / results["rows"]["test"])
        sentences.append(
            f"It answers {other!r} for {given} of these rows, which all fit a label, so those count as mistakes. "
            "How many of the texts that fit none it finds is not known without some."
        )
    if unlike := results.get("traffic", {}).get("unlike_share"):
        if "train" in results["rows"]:
            text = "of the unlabelled rows are unlike the labelled ones, so these figures do not hold for them."
        else:
            text = "of these rows are unlike those that set the threshold, so predict would route fewer, or none."
        sentences.append(f"At least {unlike:.0%} {text}")
    elif "train" in results["rows"] and "traffic" not in results and not counts.get("rows") and not other:
        sentences.append("These figures assume that new texts are like these rows, and that each fits a label.")
    return sentences


def _label_routing_sentences(results: Results) -> list[str]:
    """For multi-label, say what the decisions for each label come to."""
    counts = results.get("label_routing")
    if not counts or not counts["routed"]:
        return []
    unsure = (counts["cells"] - counts["routed"]) / results["rows"]["test"]
    labels = results["per_label"]
    slipped = sum(row.get("slipped", 0) for row in labels) / max(sum(row["rows"] for row in labels), 1)
    sure = counts.get("routed_yeses", 0) / max(counts.get("yeses", 0), 1)
    given = f"It is sure of {percent(sure)} of the labels that it gives." if sure >= 0.005 else ""
    return [
        f"A person need not check every label of a text. On average the model is unsure of {unsure:.1f} of its "
        f"{len(results['labels']):,} labels, and right on {percent(1 - counts['wrong'] / counts['routed'], 1)} of the "
        f"others. {given or 'It is only ever sure that a label does not apply.'} Checking only the unsure labels "
        f"would miss {percent(slipped)} of the true ones."
    ]


def _slipping(row: LabelResult) -> str:
    highest = share_interval(np.arange(row["rows"]) < row["slipped"])[1]
    counts = f"{row['slipped']:,} of {row['rows']:,} rows, so it may be up to {highest:.0%}"
    return f"{row['slipped'] / row['rows']:.0%} of {row['label']!r} ({counts})"


def _slip_sentences(results: Results, routing: Routing) -> list[str]:
    """Say what each floor on recall promises, and how much of the other rare labels goes unnoticed."""
    sentences = []
    per_label = {row["label"]: row for row in results.get("per_label", [])}
    for floor in routing.get("floors", []):
        label, rows = floor["label"], floor["rows"]
        text = f"At least {target_percent(floor['min_recall'])} of {label!r} should get that label or go to review"
        if floor["below"]:
            text += f", as estimated from {rows:,} rows."
        else:
            text += f". With only {rows} of its rows to go by, no text is routed away from it."
        if (row := per_label.get(label)) and "held_back" in row:
            text += f" Here {row['slipped']:,} of its {row['rows']:,} rows slipped through."
            text += f" It keeps {row['held_back'] / results['rows']['test']:.0%} of all texts for review."
        sentences.append(text)
    by_label = results.get("label_routing", {}).get("routed")
    if (routing.get("routed") or by_label) and (rare := _rare_labels(results)):
        start = "How much of a rare label slips through, missed and unreviewed"
        start = "Of the rare labels, that would miss" if by_label else start
        # Where nothing slipped, the label with the most rows shows how little that proves.
        named = [row for row in rare if row["slipped"]][:_NAMED_LABELS] or [max(rare, key=lambda row: row["rows"])]
        rest = f" The report has {len(rare) - len(named):,} more rare label(s)." if len(rare) > len(named) else ""
        sentences.append(f"{start}: {'; '.join(map(_slipping, named))}.{rest}")
    return sentences


def _machine_sentences(results: Results) -> list[str]:
    """Say how right the machine labels are, and whether the model learnt them."""
    if not (machine := results.get("machine_labels")):
        return []
    task = task_of(results["task"])
    if "rows" in machine:
        metric = "accuracy" if task.exclusive else task.headline
        quality = (
            f"On the {machine['rows']:,} scored rows that both labelled, {metric_name(metric)} is "
            f"{machine['metrics'][metric]:.2f} for the machine labels, and {machine['model_metrics'][metric]:.2f} for "
            "this model."
        )
    else:
        quality = (
            "Too few of the scored rows have a machine label to say how right those are. If you can, "
            "run the machine on them too. A model that learns from machine labels alone has a "
            f"{metric_name(task.headline)} of {machine['taught_alone']:.2f} on your rows."
        )
    if mistake := machine.get("commonest_mistake"):
        quality += " The machine's commonest mistake is {given!r} for {label!r}, on {rows:,} rows.".format(**mistake)
    kind = "machine labels (given by a program, or accepted unread)"
    if machine["weight"] is None:
        return [f"Your rows did not bear out the {kind}, so the model did not learn them.", quality]
    return [f"It learnt from {machine['used']:,} {kind}, as far as yours bore them out. Only yours score it.", quality]


def _scored_rows(results: Results) -> str:
    return f"{results['rows']['test']:,} {'rows, each judged unseen' if results.get('out_of_fold') else 'test rows'}"


def _accuracy_sentences(results: Results) -> list[str]:
    """Say how often a classifier is right, and how the baselines do."""
    accuracy = results["metrics"]["accuracy"]
    low, high = (percent(end, 1) for end in results["intervals"]["accuracy"])
    others = {kind: baseline["metrics"]["accuracy"] for kind, baseline in results["yardsticks"].items()}
    verb = "gets every label right on" if task_of(results["task"]).takes_several else "is right on"
    keywords = f", and a keyword model {percent(others['keywords'], 1)}" if "keywords" in others else ""
    beaten = " So the commonest label is right more often than this model, though it finds no other label."
    return [
        f"The model {verb} {percent(accuracy, 1)} of {_scored_rows(results)} (likely {low} to {high}).",
        f"Always answering the commonest label gets {percent(others['commonest'], 1)}{keywords}."
        + beaten * (round(others["commonest"], 3) > round(accuracy, 3)),
    ]


def _error(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _error_sentences(results: Results) -> list[str]:
    """Say how far off a regression is, and how the baselines do."""
    metrics = results["metrics"]
    likely = " to ".join(map(_error, results["intervals"]["mae"]))
    others = {kind: _error(baseline["metrics"]["mae"]) for kind, baseline in results["yardsticks"].items()}
    keywords = f", and a keyword model by {others['keywords']}" if "keywords" in others else ""
    ends = [task_of(results["task"]).spelt(np.array(end), []) for end in results.get("value_range", [])]
    scale = " The true values run from {} to {}.".format(*ends) if ends else ""
    error = _error(metrics["mae"])
    return [
        f"On {_scored_rows(results)}, the model is off by {error} on average (likely {likely}).{scale}",
        f"The rank correlation of its answers with the true values is {metrics['spearman']:.2f}, where 1 is best.",
        f"Always answering the average is off by {others['commonest']}{keywords}.",
    ]


def verdict(results: Results) -> list[str]:
    """Say how good the model is, what it routes and what it misses."""
    if not results["metrics"]:
        start = "The model learnt from label names, and" if results.get("from_names") else "The model is trained, but"
        sentences = [f"{start} has no score.", routing_sentence(results), *_machine_sentences(results)]
        return [*sentences, "Check its answers yourself."]
    task = task_of(results["task"])
    sentences = _accuracy_sentences(results) if task.routes else _error_sentences(results)
    if task.routes:
        sentences += [routing_sentence(results), *_label_routing_sentences(results), *_open_set_sentences(results)]
    if routing := results.get("routing"):
        sentences += _slip_sentences(results, routing)
    labels = [row for row in results.get("per_label", []) if row["label"] in results["labels"]]
    if lost := [row["label"] for row in labels if not row["recall"]]:
        sentences.append(f"It never finds {len(lost):,} of the {len(labels):,} labels: {listed(lost, 12)}.")
    return sentences + _machine_sentences(results)


def _missed_target(routing: Routing) -> str:
    from scipy.stats import binom

    target = routing["target_precision"]
    figures = f"{percent(routing['precision'], 1)} of the routed texts were right, against {target_percent(target)}"
    if binom.cdf(routing["routed"] - routing["wrong"], routing["routed"], target) < RISK:
        return f"It misses its target: {figures}. Do not let it label texts like these on its own."
    return f"It misses its target on these rows: {figures}. With {routing['routed']:,} routed, that may be chance."


def good_for(results: Results) -> str:
    """Return the headline. It rests only on figures that it or the verdict quotes."""
    routing = results.get("routing")
    if routing and misses_target(results):
        return _missed_target(routing)
    if {"collapsed", "interrupted"} & set(results.get("caution_kinds", [])):
        return "Not ready for use."
    if not results["metrics"]:
        return "Nothing shows yet how good it is, so use it only for a first sorting that a person checks."
    task = task_of(results["task"])
    score = results["metrics"][task.headline]
    low, high = results["intervals"][task.headline]
    name = "mean score over the labels (macro-F1, where 1 is best)" if task.routes else "rank correlation"
    figures = f"Its {name} is {score:.2f} (likely {low:.2f} to {high:.2f}), and a guess gets {_guess(results):.2f}"
    if not beats_a_guess(results):
        return f"Not ready for use: it is not shown to beat a guess. {figures}."
    keywords, metric = results["yardsticks"].get("keywords"), contest_metric(task, results)
    theirs = keywords["metrics"][metric] if keywords else 0
    is_far_behind = theirs - results["metrics"][metric] > _FAR_BEHIND
    if keywords and is_far_behind and keywords["intervals"][metric][0] > results["intervals"][metric][1]:
        cause = f"a plain keyword model scores {theirs:.2f}, so this encoder does not suit these texts"
        return f"Not fit for use: {cause}. {figures}."
    if task.exclusive and results["intervals"]["accuracy"][1] < _SELDOM_RIGHT:
        return f"Not fit for use: it is right on only {percent(results['metrics']['accuracy'], 1)} of rows. {figures}."
    if not task.routes:
        return "Good for ranking texts and for rough estimates."
    if routing and routing.get("unlike_share"):
        return (
            "Not shown to work on your unlabelled rows, which differ from the labelled ones. Check some of them first."
        )
    coverage = routing.get("coverage", 0) if routing else 0
    if coverage < _FEW_ROUTED:
        return f"Good for suggesting labels, which a person then confirms. {figures}."
    amount = "most" if coverage > 0.5 else "some"
    if leaking := leaking_labels(results):
        lost = f"{leaking[0]['slipped'] / leaking[0]['rows']:.0%} of {leaking[0]['label']!r}"
        return f"It can label {amount} texts on its own, but then {lost} would be missed and never reviewed."
    return f"Good for labelling {amount} texts on its own, and passing the others to a person."


def summary_lines(results: Results) -> list[str]:
    """Return the headline, the verdict and the cautions. A model saved by a `Trainer` has none of these."""
    if "intervals" not in results and (results.get("metrics") or "rows" not in results):
        return ["This model has no report. `evaluate` scores it."]
    cautions = [f"Caution: {for_caller(caution)}" for caution in results.get("cautions", [])]
    return [good_for(results), *verdict(results), *cautions]


def against_sentence(against: Json) -> str:
    """Say how the model compares with the one that it updates, or with that of `evaluate --against`."""
    relations = {"better": "is better than", "worse": "is worse than"}
    low, high = against["interval"]
    other = "the model before" if against.get("is_earlier_model") else "the other"
    return (
        f"This model {relations.get(against['verdict'], 'is not shown to differ from')} {other}: "
        f"{metric_name(against['metric'])} {against['this']:.3f} against {against['other']:.3f} on "
        f"{against['rows']:,} rows (the difference is likely {low:+.3f} to {high:+.3f}). "
        f"Rows fixed: {against['fixed']:,}. Rows broken: {against['broken']:,}."
    )

"""The trade between the encoders, and what the unlabelled rows were used for, in lines for the terminal."""

from ..base.records import CandidateResult, Json
from .results import metric_name

_OUTCOMES = {"shipped": "chosen", "finalist": "runner-up", "dropped": "dropped"}


def describe_choice(candidates: list[CandidateResult], metric: str, fine_tunes: bool, was_chosen: bool) -> list[str]:
    """Tabulate the encoders that were tried, and say which is shipped."""
    tried = [candidate for candidate in candidates if candidate["outcome"] != "skipped"]
    width = max(len(candidate["name"]) for candidate in tried)
    lines = [f"  {'Before any fine-tuning':{width}}  {metric_name(metric):>8}   Loss  Rows     MB  Texts/s"]
    for candidate in tried:
        scores = f"{candidate['score']:8.3f} {candidate['loss']:6.3f}" if "score" in candidate else f"{'–':>8} {'–':>6}"
        costs = f"{candidate['rows']:5,} {candidate['megabytes']:6,} {candidate['texts_per_second']:8,.0f}"
        lines.append(f"  {candidate['name']:{width}}  {scores} {costs}  {_OUTCOMES[candidate['outcome']]}")
    shipped = next(candidate for candidate in tried if candidate["outcome"] == "shipped")
    fate = "which is fine-tuned next" if fine_tunes else "frozen (`--epochs 4` fine-tunes it)"
    lines.append(f"Encoder: {shipped['name']}, {fate}.")
    fastest = max(tried, key=lambda candidate: candidate["texts_per_second"])
    if was_chosen and fastest["texts_per_second"] > 1.5 * shipped["texts_per_second"]:
        lines.append(
            f"For a smaller, faster model: `--effort quick` or, to have unlabelled rows teach it, "
            f"`--encoder {fastest['name']}` `--teacher auto`."
        )
    return lines


def describe_cues(words: list[str]) -> list[str]:
    examples = f", such as {', '.join(map(repr, words))}" if words else ""
    return [
        f"Cues: single words give these labels away, so the model also looks for them{examples}.",
        "  The encoder then stays frozen. `--epochs 4` would fine-tune it, without the cues.",
    ]


def describe_unlabelled(counts: dict[str, int]) -> list[str]:
    text = f"Unlabelled rows: using {counts['used']:,} of {counts['given']:,}."
    if counts["used"] < counts["given"]:
        text += f" {counts['excluded']:,} match a labelled row, and any others are repeats or over the limit."
    return [text]


def describe_teachers(teachers: list[Json]) -> list[str]:
    named = [f"{teacher['name']} ({teacher['weight']:.2f})" for teacher in teachers]
    return [f"Teachers, and their weights: {'; '.join(named)}."] if named else []

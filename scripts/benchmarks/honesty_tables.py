"""The tables of honesty.py."""

from collections import defaultdict
from collections.abc import Callable
from statistics import fmean, stdev
from typing import Any

Run = dict[str, Any]
MISS = 0.01  # below the target


def _routing(runs: list[Run], target: float) -> str:
    found = [run[f"at {target}"] for run in runs if f"at {target}" in run]
    if not found:
        return "–"
    missed = sum(one["right"] is not None and one["right"] < target - MISS for one in found)
    hindsight = sum(one["hindsight"] for one in found)
    return f"{missed / len(found):.1%}; {sum(one['routed'] for one in found) / (hindsight or 1):.2f}"


def _table(title: str, runs: list[Run], name_of: Callable[[Run], object]) -> None:
    parts = defaultdict(list)
    for run in runs:
        parts[name_of(run["job"])].append(run)
    print(f"\n| {title} | Scored runs | Claimed less true | Interval holds | At 95%: missed; of hindsight | At 90% |")
    print("|---|---|---|---|---|---|")
    for name, part in parts.items():
        if scored := [run for run in part if "claimed" in run]:
            gaps = [100 * (run["claimed"] - run["true"]) for run in scored]
            error = stdev(gaps) / len(gaps) ** 0.5 if gaps[1:] else 0
            holds = fmean(run["interval"][0] <= run["true"] <= run["interval"][1] for run in scored)
            cells = [name, f"{len(scored)} of {len(part)}", f"{fmean(gaps):+.1f} ± {error:.1f}", f"{holds:.0%}"]
            print("|", " | ".join(map(str, [*cells, _routing(scored, 0.95), _routing(scored, 0.9)])), "|")


def _floors(runs: list[Run]) -> None:
    for name in ("no floor", "floor"):
        if found := [run[name] for run in runs if name in run]:
            holds, routed = fmean(one["kept"] >= 0.9 for one in found), fmean(one["routed"] for one in found)
            print(f"With {name}, 90% of the label is kept in {holds:.0%} of {len(found)} runs; {routed:.0%} is routed.")


def print_tables(runs: list[Run]) -> None:
    for mode in dict.fromkeys(run["job"]["mode"] for run in runs):
        own = [run for run in runs if run["job"]["mode"] == mode]
        if mode == "coins":
            _table("Coin flips", own, lambda job: job["encoder"])
            continue
        _table(mode.capitalize(), own, lambda job: job["condition"])
        _table("All conditions", own, lambda job: f"{job['size']} rows")
        _table("Random rows", [run for run in own if run["job"]["condition"] == "random"], lambda job: job["size"])
        shipped = [sum(run.get(step, False) for run in own) for step in ("fine_tuned", "taught")]
        print("\nOf the shipped models, {} are fine-tuned and {} learnt from unlabelled rows.".format(*shipped))
        _floors(own)

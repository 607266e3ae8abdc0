"""Measure the product, and keep the docs true to the measurements. docs/benchmarks.md describes each suite.

  scripts/benchmark check --data DATA                       the working tree against the last release
  scripts/benchmark check --data DATA --against @HEAD       did my uncommitted change help?
  scripts/benchmark check --data DATA --against default --systems "recipe.cues=0"
  scripts/benchmark accuracy speed --data DATA              the cells that the published tables lack
  scripts/benchmark stale [SUITE...]                        list those cells
  scripts/benchmark tables                                  rewrite the tables, the plot and the cards

A cell is one measurement: a suite, a set, a system, a size and a seed. Systems are paired on the same rows, a draw.
A system is `default`, a peer, or words such as "@38a7dfb effort=quick epochs=0": a commit and parameters of
TextClassifier. `recipe.cues=0` sets a field of Recipe, and `export=static` measures that export. A set's name may have
conditions after colons, as in `trec:small:unlabelled`, which suites.py and measures/ describe.

Each cell is recorded as it ends, so the same command carries on after an interruption. It is stale once the code that
it can reach has changed, comments apart. A run works on a copy of the package, so you can go on editing that, though
not the harness. Timed suites need a quiet machine. On another kind of processor, or where more candidate encoders can
be fetched, give a new --results file, so that the baseline is measured there too.

Three peers must be installed by hand: `setfit`; `"model2vec[train]" skeletoken`; `small-text sentence-transformers`.

To measure DATA/mine/train.csv, give `check --sets mine:small --sizes 64 200`. It needs 500 rows more than the size, and
its cells go into runs/results.jsonl. DATA_SETS in suites.py names the sets that are not single-label English.
"""

import argparse
import os
import sys
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path

from . import ROOT, UsageError
from .cells import Cell, System
from .comparisons import comparison
from .digests import git
from .pages import outdated, rewrite
from .results import Results
from .runner import run
from .suites import BASELINE, NAMES, SUITES, planned
from .tables import TABLES

PUBLISHED = ROOT / "docs" / "benchmarks.jsonl"


def _other_sets(cells: list[Cell], options: argparse.Namespace) -> list[str]:
    return [name for name in options.sets if not any(fnmatchcase(cell.set, name) for cell in cells)]


def _is_chosen(cell: Cell, options: argparse.Namespace) -> bool:
    return any(fnmatchcase(cell.set, name) for name in options.sets) and cell.size in (options.sizes or [cell.size])


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/benchmark", None, __doc__, None, [], argparse.RawDescriptionHelpFormatter)
    add, words = parser.add_argument, [*NAMES, "stale", "tables"]
    add("suites", nargs="+", choices=words, metavar="SUITE", help=f"any of {', '.join(words)}")
    add("--data", type=Path, help="the folder that has a folder for each set")
    add("--systems", nargs="+", default=[], metavar="SYSTEM", help="in place of the suite's own")
    add("--against", metavar="SYSTEM", help="what the systems are compared with, and which is measured too")
    add(
        "--sets",
        nargs="+",
        default=["*"],
        metavar="SET",
        help='such as trec or "*:small"; or the names of others in --data, with --sizes',
    )
    add("--sizes", nargs="+", type=int, metavar="ROWS", help="only these")
    add("--draws", type=int, help="of each set and size, in place of the suite's own number")
    add("--jobs", type=int, default=os.cpu_count(), help="cells at a time, where they are not timed")
    add("--results", type=Path, help="the results file: docs/benchmarks.jsonl or, for other sets, one in --work")
    add("--work", type=Path, default=ROOT / "runs", help="for features, models and logs: runs by default")
    add("--check", action="store_true", help="with `tables`: change nothing, and fail if a file is out of date")
    options = parser.parse_args()
    if options.jobs < 1 or (options.draws is not None and options.draws < 1):
        parser.error("--jobs and --draws must be 1 or more")
    if not options.data and "stale" not in options.suites and set(options.suites) & set(NAMES):
        parser.error("a suite needs --data")
    if options.check and "tables" not in options.suites:
        parser.error("--check goes with `tables`")
    # A user's own sets stay out of the repository.
    is_public = not _other_sets([cell for name in NAMES for cell in planned(name)], options)
    options.results = options.results or (PUBLISHED if is_public else options.work / "results.jsonl")
    return options


def _system(text: str) -> System:
    """With its commit as a hash, since a name such as HEAD moves."""
    system = System.parse(text)
    if system.commit:
        found = git("rev-parse", "--verify", f"{system.commit}^{{commit}}")
        system = system._replace(commit=found.decode()[:7])
    return system


def _chosen(name: str, options: argparse.Namespace, systems: list[System]) -> list[Cell]:
    cells = planned(name, systems, options.draws)
    chosen = [cell for cell in cells if _is_chosen(cell, options)]
    conditions = {condition for cell in cells for condition in cell.set.split(":")[1:]}
    for other in _other_sets(cells, options):
        if unknown := set(other.split(":")[1:]) - conditions:
            raise UsageError(f"{name} has no condition {unknown.pop()!r}. It has: {', '.join(sorted(conditions))}.")
        if not options.sizes:
            raise UsageError(f"{name} has no set {other!r}. To measure one of your own, give --sizes too.")
        draws = product(range(options.draws or 1), options.sizes, systems or [System()])
        chosen += [Cell(cells[0].suite, other, system, size, seed) for seed, size, system in draws]
    if not chosen:
        have = ", ".join(dict.fromkeys(f"{cell.set} at {cell.size}" for cell in cells))
        raise UsageError(f"No cell of {name} has those sets and sizes. It has {have}.")
    return chosen


def _measure(name: str, options: argparse.Namespace, results: Results) -> int:
    systems = [_system(text) for text in options.systems]
    against = _system(options.against) if options.against else None
    if name == "check":
        against, systems = against or System.parse(BASELINE), systems or [System()]
    elif name == "ablations" and systems:
        against = against or System()
    cells = _chosen(name, options, systems)
    wanted = cells + [cell._replace(system=against) for cell in cells if against]
    is_timed = SUITES[cells[0].suite].is_timed
    failures = run(wanted, is_timed, results, options.data.resolve(), options.work.resolve(), options.jobs)
    print(f"The cells are in {results.path}.", file=sys.stderr)
    if against and any(cell.system != against for cell in cells):
        for system in dict.fromkeys(cell.system for cell in cells if cell.system != against):
            print(comparison(results, [cell for cell in cells if cell.system == system], against), end="\n\n")
    elif systems or options.draws or options.results != PUBLISHED:  # which the published table may not show
        for cell in cells:
            print(cell, (results.find(cell) or {}).get("figures", "has no figures"))
    elif shown := TABLES.get("accuracy" if name == "heads" else name):
        print(shown[1](results), end="\n\n")
    return failures


def _list_stale(name: str, options: argparse.Namespace, results: Results) -> int:
    """A cell is stale if its code has changed since it was measured. Those that never were are only counted."""
    cells = [cell for cell in planned(name) if _is_chosen(cell, options)]
    machine = results.shown_machine(name)
    lacking = [cell for cell in cells if not results.find(cell, machine)]
    stale = list(filter(results.was_measured, lacking))
    print(
        f"{name}: {len(cells) - len(lacking)} current, {len(stale)} stale, {len(lacking) - len(stale)} never measured"
    )
    for cell in stale:
        print(f"  {cell.draw}: {cell.system}")
    return len(lacking)


def _write_tables(options: argparse.Namespace, results: Results) -> int:
    if options.results.resolve() != PUBLISHED.resolve():
        raise UsageError("The docs are made from docs/benchmarks.jsonl alone. Leave out --results.")
    paths = list(outdated(results)) if options.check else rewrite(results)
    for path in paths:
        name = path.relative_to(ROOT)
        print(f"{name} is out of date. Run `scripts/benchmark tables`." if options.check else f"Updated {name}.")
    return len(paths) * options.check


def main() -> int:
    options = _options()
    results, names = Results(options.results), [name for name in options.suites if name in NAMES]
    if "stale" in options.suites:
        return sum(_list_stale(name, options, results) for name in names or NAMES)
    failures = sum(_measure(name, options, results) for name in names)
    return failures + (_write_tables(options, results) if "tables" in options.suites else 0)


if __name__ == "__main__":
    try:
        sys.exit(min(main(), 1))
    except UsageError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except BrokenPipeError:  # as after `| head`
        os._exit(1)
    except KeyboardInterrupt:
        print("Stopped. The same command carries on.", file=sys.stderr)
        sys.exit(130)

"""Print each subject's times beside its peer's: `python -m benchmarks [--more] [SUBJECT ...]`.

A subject is a module here. Its `measure` gives its main rows, and its `measure_more`, if any, the rest.
"""

import argparse
import compileall
import importlib
import pkgutil
import sys
import time
from pathlib import Path

import benchmarks
from benchmarks.harness import Row

SUBJECTS = [
    module.name
    for module in pkgutil.iter_modules(benchmarks.__path__)
    if module.name not in ("__main__", "harness")
]


def cells(row: Row) -> list[str]:
    beside = ["", "", ""]
    verdicts = []
    if row.limit:
        verdicts.append(f"{row.limit:g} s: {'met' if row.ours <= row.limit else 'missed'}")
    if row.theirs is not None:
        speed_up = row.theirs / row.ours
        beside = [row.peer, f"{row.theirs * 1e3:,.3f}", f"{speed_up:,.2f}x"]
        if row.target:
            verdicts.append(f"{row.target:.2f}x: {'met' if speed_up >= row.target else 'missed'}")
    return [row.work, f"{row.ours * 1e3:,.3f}", *beside, "; ".join(filter(None, [*verdicts, row.note]))]


def compile_packages() -> None:
    """Compile our source to bytecode, as pip did the peers', so that no timed process has to."""
    for marker in Path(__file__).parents[1].glob("*/__init__.py"):
        compileall.compile_dir(marker.parent, quiet=1)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", epilog=f"subjects: {', '.join(SUBJECTS)}")
    parser.add_argument("subjects", nargs="*", metavar="SUBJECT", default=SUBJECTS, help="by default, all")
    parser.add_argument("--more", action="store_true", help="add each subject's further rows")
    arguments = parser.parse_args()
    if unknown := set(arguments.subjects) - set(SUBJECTS):
        parser.error(f"unknown subject {', '.join(sorted(unknown))}; the subjects are {', '.join(SUBJECTS)}")
    compile_packages()
    print("| Work | Ours (ms) | Beside | Theirs (ms) | Speed-up | Target and notes |")
    print("|---|--:|---|--:|--:|---|")
    for name in arguments.subjects:
        subject = importlib.import_module(f"benchmarks.{name}")
        start = time.perf_counter()
        parts = [subject.measure]
        if arguments.more and hasattr(subject, "measure_more"):
            parts.append(subject.measure_more)
        for part in parts:
            for row in part():
                print("|", " | ".join(cells(row)), "|", flush=True)
        print(f"{name} took {time.perf_counter() - start:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main()

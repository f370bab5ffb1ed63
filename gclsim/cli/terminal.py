"""What commands print: results on stdout, and progress on stderr."""

import itertools
import json
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

__all__ = ["Say", "json_text", "print_json", "print_text", "progress", "with_progress"]

Say = Callable[[str], None]

_LOG_SECONDS = 10.0
_FRAME_SECONDS = 0.15
_WIPE_LINE = "\r\x1b[K"


def print_text(*parts: object) -> None:
    click.echo("\n\n".join(text for text in map(str, parts) if text))


def print_json(data: Any) -> None:
    click.echo(json_text(data))


def json_text(data: Any) -> str:
    """JSON has no NaN or infinity, so they become null."""
    finite = json.loads(json.dumps(data, default=str), parse_constant=lambda _: None)
    return json.dumps(finite, indent=2)


@contextmanager
def progress(doing: str) -> Iterator[Say]:
    """Yields a function that says what is being done now.

    A terminal shows that on one line, which is wiped at the end. A log or a pipe gets a line at most every
    ten seconds, and only when there is something new to say.
    """
    latest = doing
    done = threading.Event()

    def say(text: str) -> None:
        nonlocal latest
        latest = text

    def spin() -> None:
        frames = itertools.cycle("|/-\\")
        while not done.wait(_FRAME_SECONDS):
            click.echo(f"{_WIPE_LINE}{next(frames)} {latest}", nl=False, err=True)
        click.echo(_WIPE_LINE, nl=False, err=True)

    def log() -> None:
        logged = None
        while not done.wait(_LOG_SECONDS):
            if latest != logged:
                logged = latest
                click.echo(f"gclsim: {logged}", err=True)

    reporter = threading.Thread(target=spin if sys.stderr.isatty() else log, daemon=True)
    reporter.start()
    try:
        yield say
    finally:
        done.set()
        reporter.join()


def with_progress(sizes: Sequence[int], say: Say) -> Iterable[int]:
    for number, size in enumerate(sizes, 1):
        say(f"size {number} of {len(sizes)}")
        yield size

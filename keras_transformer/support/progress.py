"""Progress on standard error, for a terminal or a notebook."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

REPORT_LINES = 10_000


def is_watched() -> bool:
    """False where standard error goes to a log, which a bar would only clutter."""
    return sys.stderr.isatty() or "ipykernel" in type(sys.stderr).__module__


def progress_bar(*, hidden: bool = False, **options: Any) -> tqdm:
    return tqdm(leave=False, disable=hidden or not is_watched(), **options)


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(record.getMessage(), file=sys.stderr)


@contextmanager
def showing_messages() -> Iterator[None]:
    """Prints the library's log, unless the user has given its logger a handler or a level."""
    logger, handler = logging.getLogger("keras_transformer"), _AboveTheBar()
    if logger.handlers or logger.level:
        yield
        return
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    propagate, logger.propagate = logger.propagate, False  # or a notebook's root handler would print each again
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)
        logger.propagate = propagate


@contextmanager
def counting_lines(total: int | None = None, *, hidden: bool = False) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with each number of lines done. It moves a bar, or logs now and then."""
    done = 0

    def count(lines: int) -> None:
        nonlocal done
        if not (hidden or is_watched()) and (done + lines) // REPORT_LINES > done // REPORT_LINES:
            logging.getLogger(__name__).info(f"{done + lines:,} lines done.")
        done += lines
        bar.update(lines)

    with progress_bar(total=total, unit=" lines", delay=0 if total else 2, hidden=hidden) as bar:
        yield count


@contextmanager
def stages(total: int) -> Iterator[Callable[[str], None]]:
    """Gives a function to call with each stage's name as it begins. It shows that in place, or logs it."""
    numbers = iter(range(1, total + 1))

    def begin(name: str) -> None:
        line = f"{name} ({next(numbers)} of {total})."
        if is_watched():
            bar.set_description_str(line)
        else:
            logging.getLogger(__name__).info(line)

    with progress_bar(bar_format="{desc}") as bar:
        yield begin

"""One message about all the flagged lines of an input."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable

logger = logging.getLogger(__name__)

LINES_NAMED = 20  # for each flag


class FlagSummary:
    def __init__(self, what: str = "the translation", lines_named: float = LINES_NAMED) -> None:
        self.what, self.lines_named = what, lines_named
        self.counts, self.lines = Counter[str](), defaultdict[str, list[int]](list)

    def add(self, line: int, flags: Iterable[str]) -> None:
        for flag in flags:
            self.counts[flag] += 1
            if self.counts[flag] <= self.lines_named:
                self.lines[flag].append(line)

    def warn(self) -> None:
        def lines_of(flag: str) -> str:
            more = f" and {rest:,} more" if (rest := self.counts[flag] - len(self.lines[flag])) else ""
            return f"{flag} on line{'s' * (self.counts[flag] > 1)} {', '.join(map(str, self.lines[flag]))}{more}"

        if self.counts:
            logger.warning(f"Check {self.what}. It is flagged: {'; '.join(map(lines_of, self.counts))}.")


def warn_of_flags(lines: Iterable[Iterable[str]]) -> None:
    summary = FlagSummary()
    for number, flags in enumerate(lines, start=1):
        summary.add(number, flags)
    summary.warn()

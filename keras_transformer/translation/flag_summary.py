"""One message about all the flagged lines of an input."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable

logger = logging.getLogger(__name__)

LINES_NAMED = 20  # for each flag


class FlagSummary:
    def __init__(self) -> None:
        self.counts, self.lines = Counter[str](), defaultdict[str, list[int]](list)

    def add(self, line: int, flags: Iterable[str]) -> None:
        for flag in flags:
            self.counts[flag] += 1
            if self.counts[flag] <= LINES_NAMED:
                self.lines[flag].append(line)

    def warn(self) -> None:
        def lines_of(flag: str) -> str:
            more = f" and {self.counts[flag] - LINES_NAMED:,} more" if self.counts[flag] > LINES_NAMED else ""
            return f"{flag} on line{'s' * (self.counts[flag] > 1)} {', '.join(map(str, self.lines[flag]))}{more}"

        if self.counts:
            logger.warning(f"Check the translation. It is flagged: {'; '.join(map(lines_of, self.counts))}.")


def warn_of_flags(lines: Iterable[Iterable[str]]) -> None:
    summary = FlagSummary()
    for number, flags in enumerate(lines, start=1):
        summary.add(number, flags)
    summary.warn()

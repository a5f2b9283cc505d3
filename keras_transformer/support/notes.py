"""Counting what a reader or a writer skipped or changed, for one message at the end."""

from collections import Counter
from typing import TypeAlias

Notes: TypeAlias = Counter[str]  # how often each thing was skipped or changed, under a phrase that follows a number


def told(notes: Notes) -> str:
    return "; ".join(f"{count:,} {what}" for what, count in notes.items())

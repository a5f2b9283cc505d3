"""From a dirty corpus to a folder with the pairs that are kept, and those that are not."""

import csv
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from keras_transformer.data.cleaning import checks
from keras_transformer.data.cleaning.cells import as_cell
from keras_transformer.data.cleaning.sieve import Sieve
from keras_transformer.data.corpus.corpus import Corpus, Pair
from keras_transformer.data.corpus.direction import warn_if_reversed
from keras_transformer.support.errors import InputError
from keras_transformer.support.files import PathLike, draft_folder, local_path
from keras_transformer.support.lines import clean
from keras_transformer.support.options import check_fields, check_names, field_names, option

logger = logging.getLogger(__name__)

REASONS = {
    "empty": "a side is blank",
    "duplicate": "an earlier pair is the same",
    "overlap": "a side is in the excluded text",
    "copy": "the target repeats the source",
    "length": "the ratio of lengths is absurd",
    "language": "a side is in the wrong language",
    "misaligned": "the words do not translate each other",
    "score": "the translator scores it among the lowest",
}
FILES = ("rejected.tsv", "source.txt", "target.txt")


@dataclass(frozen=True, kw_only=True)
class CleaningOptions:
    skip: tuple[str, ...] = option(
        (),
        "A check to leave out. Repeat it for several.",
        choices=("duplicate", "copy", "length", "language", "misaligned"),
    )
    drop_lowest: float = option(
        0.02, "With a translator, the share of the remaining pairs that its scores reject.", above=0, below=1
    )

    def __post_init__(self) -> None:
        check_fields(self)


@dataclass(frozen=True)
class Cleaning:
    """What `clean_corpus` did. It prints as `keras-transformer clean` does.

    Attributes:
        kept: How many pairs were written.
        rejected: How many were not, for each reason. A pair counts for the first that applies.
    """

    kept: int
    rejected: dict[str, int]

    def __str__(self) -> str:
        total = self.kept + sum(self.rejected.values())
        rows = [*((name, count, REASONS[name]) for name, count in self.rejected.items()), ("kept", self.kept, "")]
        return "\n".join(f"{name:<10} {n:>11,} {n / total:>7.1%}  {words}".rstrip() for name, n, words in rows)


def clean_corpus(
    corpus: Corpus | Iterable[Pair],
    out: PathLike,
    *,
    exclude: Iterable[str | Pair] = (),
    translator: Any = None,
    **options: Any,
) -> Cleaning:
    """Write a corpus's good pairs to `source.txt` and `target.txt` in `out`, and the rest to `rejected.tsv`.

    Args:
        out: A folder that has none of those files.
        exclude: Validation or test text: sentences of either language, pairs, or a `Corpus`.
        translator: A `Translator`, to reject also the pairs that it scores lowest, by the piece.
        options: `skip`, a list of the checks to leave out, and `drop_lowest`, the share for the translator to reject.
    """
    check_names(options, field_names(CleaningOptions), "the options of cleaning")
    options = {name: tuple(value) if isinstance(value, list) else value for name, value in options.items()}
    chosen = CleaningOptions(**options)
    if "drop_lowest" in options and translator is None:
        raise InputError("drop_lowest needs a translator to score the pairs. Give one (--translator).")
    if isinstance(exclude, str | os.PathLike):
        raise TypeError("exclude must be sentences or pairs, not one string or path. Pass a list, or a Corpus.")
    excluded = [clean(text) for each in exclude for text in ([each] if isinstance(each, str) else each)]
    corpus, folder = corpus if isinstance(corpus, Corpus) else Corpus.from_pairs(corpus), checked_out_folder(out)

    steps: dict[str, Callable[[Sieve], None]] = {
        "empty": checks.reject_empty,
        "duplicate": checks.reject_duplicates,
        "overlap": lambda sieve: checks.reject_overlap(sieve, excluded),
        "copy": checks.reject_copies,
        "length": checks.reject_lengths,
        "language": lambda sieve: checks.reject_languages(sieve, corpus.languages),
        "misaligned": checks.reject_misaligned,
        "score": lambda sieve: checks.reject_lowest(sieve, translator, chosen.drop_lowest),
    }
    asked_for = {"overlap": bool(excluded), "score": translator is not None}
    reasons = [reason for reason in REASONS if asked_for.get(reason, reason not in chosen.skip)]
    if translator is not None:
        warn_if_reversed(corpus.languages, translator.languages)
    with draft_folder(folder) as draft:
        draft.mkdir()
        sieve = Sieve(corpus, reasons)
        if not sieve.kept:
            raise InputError(f"There are no sentence pairs in {corpus.name}. Check the files.")
        logger.info(f"Read {sieve.kept:,} pairs {corpus.direction}.")
        for reason in reasons:
            if sieve.kept:
                steps[reason](sieve)
        counts = _write(sieve, draft)
        checked_out_folder(folder)
        for name in FILES:
            (draft / name).rename(folder / name)
    if 2 * counts[None] < counts.total():
        logger.warning(f"Most pairs were rejected. Read {folder / FILES[0]}, and --skip a check that does not suit.")
    return Cleaning(counts[None], {reason: counts[reason] for reason in reasons})


def checked_out_folder(out: PathLike) -> Path:
    """No file is ever replaced, so neither is the input."""
    folder = local_path(out)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder for the cleaned corpus.")
    for name in FILES:
        if os.path.lexists(folder / name):
            raise InputError(f"{folder / name} exists, and is never replaced. Name another folder, or remove it first.")
    return folder


def _write(sieve: Sieve, folder: Path) -> Counter[str | None]:
    counts = Counter[str | None]()
    with (
        (folder / FILES[0]).open("w", encoding="utf-8-sig", newline="") as rejected,  # the mark is for Excel
        (folder / FILES[1]).open("w", encoding="utf-8") as sources,
        (folder / FILES[2]).open("w", encoding="utf-8") as targets,
    ):
        table = csv.writer(rejected, "excel-tab", quoting=csv.QUOTE_NONNUMERIC)
        table.writerow(["pair", "reason", "source", "target"])
        for number, (pair, reason) in enumerate(sieve, start=1):
            counts[reason] += 1
            if reason:
                table.writerow([number, reason, *map(as_cell, pair)])
            else:
                sources.write(f"{pair[0]}\n")
                targets.write(f"{pair[1]}\n")
        for file in (rejected, sources, targets):
            file.flush()
            os.fsync(file.fileno())
    return counts

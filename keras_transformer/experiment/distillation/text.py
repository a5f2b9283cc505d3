"""The student's text as plain files: the sources, any references, and the teacher's translations so far.

Each text is one line of its file. A line break inside a text is written as Unicode's line separator.
"""

import dataclasses
import json
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from keras_transformer.data.corpus.corpus import Corpus, Pair, clean_lines
from keras_transformer.data.corpus.direction import warn_if_reversed
from keras_transformer.data.corpus.spool import Spool
from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.experiment.corpus_settings import MAX_VALIDATION_PAIRS, TABLE_LAYOUT
from keras_transformer.experiment.settings import Settings
from keras_transformer.experiment.texts import Text, digest_of, digest_of_bytes, open_texts
from keras_transformer.experiment.training_pairs import without
from keras_transformer.support.errors import InputError, TextError, listed
from keras_transformer.support.files import PathLike, atomic_write, draft_folder, write_bytes
from keras_transformer.support.lines import paired_lines, read_lines
from keras_transformer.support.progress import counting_lines
from keras_transformer.translation.translator import Translator

logger = logging.getLogger(__name__)

DIGESTS = "digests.json"
UNDIGESTED = ("check", "retry", "unsure_below")  # they only choose among the teacher's own candidates
HELD_OUT = 500  # or a tenth of a small text
SAVED_LINES = 512  # a kill loses at most these
LINE_SEPARATOR = "\u2028"  # no cleaned text holds it


class Split(NamedTuple):
    name: str
    pairs: Iterable[Pair]  # with no references, each source twice
    size: int
    has_references: bool
    origin: str  # for messages

    def path(self, folder: Path, side: str) -> Path:
        return folder / f"{self.name}.{side}.txt"


def read_splits(settings: Settings, teacher: Translator) -> tuple[Split, Split]:
    """The training and the validation text. All is read here, so that a bad file fails before the teacher starts."""
    if not settings.names_text:
        raise InputError("Name the text for the teacher to translate, with --source, --table or --dataset.")
    alone = bool(settings.source) and not (settings.target or settings.table or settings.dataset)
    corpus = _sources(settings.source, settings) if alone else settings.open("train", check=False)
    warn_if_reversed(corpus.languages, teacher.languages)
    spool = Spool(_as_read_by(teacher, corpus), corpus.name)
    valid_alone = bool(settings.valid_source) and not (settings.valid_target or settings.valid_table)
    given = _sources(settings.valid_source, settings) if valid_alone else settings.open_validation()
    if given:
        if settings.hold_out:
            logger.warning("Nothing is held out, as there is validation text.")
        pairs = list(islice(filter(all, _as_read_by(teacher, given)), MAX_VALIDATION_PAIRS))
        origin = given.name
    else:
        pairs = spool.held_out(settings.hold_out or min(HELD_OUT, spool.size // 10 + 1), settings.seed)
        spool = without({source for source, _ in pairs}, spool)
        origin, valid_alone = "the held-out text", alone
    for name, found in ((corpus.name, any(source for source, _ in spool)), ((given or corpus).name, pairs)):
        if not found:
            raise InputError(f"There are no sentences in {name}. Check the files.")
    return (
        Split("train", spool, spool.size, not alone, corpus.name),
        Split("valid", pairs, len(pairs), not valid_alone, origin),
    )


def naming_files(settings: Settings, training: Split, validation: Split, folder: Path) -> Settings:
    """Each source trains with the teacher's translation, and again with its reference."""
    sides = ["teacher", *(["reference"] if training.has_references else [])]
    return dataclasses.replace(
        settings,
        **dict.fromkeys((*TABLE_LAYOUT, "table", "valid_table", "dataset", "data_dir", "hold_out")),  # type: ignore[arg-type]
        encoding="utf-8",
        source=(str(training.path(folder, "source")),) * len(sides),
        target=tuple(str(training.path(folder, side)) for side in sides),
        valid_source=(str(validation.path(folder, "source")),),
        valid_target=(str(validation.path(folder, "reference" if validation.has_references else "teacher")),),
    )


def write_translations(teacher: Translator, training: Split, validation: Split, folder: Path) -> None:
    """Go on from what the folder holds, if that is this teacher's work on this text."""
    digests = {
        "teacher, or how it decodes,": _digest_of_teacher(teacher),
        "training text": digest_of(training.pairs),
        "validation text": digest_of(validation.pairs),
    }
    if not folder.exists():
        with draft_folder(folder.parent) as draft:
            draft.mkdir()
            for split in (training, validation):
                _write_sides(split, draft)
            write_bytes(draft / DIGESTS, json.dumps(list(digests.values())).encode())
            draft.rename(folder)
    for (name, digest), saved in zip(digests.items(), _saved_digests(folder, len(digests)), strict=True):
        if digest != saved:
            raise InputError(f"The {name} changed since {folder} was begun. Change it back, or use a new --out.")
    for split in (validation, training):
        _translate(teacher, split, folder)
        if not any(read_lines(split.path(folder, "teacher"))):
            raise InputError(f"The teacher finished no translation of {split.origin}. Check it with `translate`.")


def open_written(settings: Settings) -> list[Text]:
    """The files that `naming_files` has put in the settings, with their line breaks."""

    def corpus_of(sources: Sequence[str], targets: Sequence[str]) -> Corpus:
        def read() -> Iterator[Pair]:
            for paths in zip(sources, targets, strict=True):
                yield from paired_lines(_read_texts(paths[0]), _read_texts(paths[1]), paths)

        return Corpus(read, f"{listed(sources)} and {listed(targets)}")

    (text,) = open_texts(settings, None, None)
    text.corpus = corpus_of(settings.source, settings.target)
    text.validation = corpus_of(settings.valid_source, settings.valid_target)
    return [text]


def _as_read_by(teacher: Translator, corpus: Corpus) -> Corpus:
    return corpus.with_line_breaks() if teacher.target_tokenizer.line_breaks else corpus


def _as_line(text: str) -> bytes:
    return text.replace("\n", LINE_SEPARATOR).encode() + b"\n"


def _read_texts(path: PathLike) -> Iterator[str]:
    return (line.replace(LINE_SEPARATOR, "\n") for line in read_lines(path))


def _sources(paths: Sequence[str], settings: Settings) -> Corpus:
    return Corpus(Corpus.from_files(paths, paths, encoding=settings.encoding, check=False).__iter__, listed(paths))


def _digest_of_teacher(teacher: Translator) -> str:
    """Options at their defaults are left out, so that a release may add some."""
    defaults = vars(DecodingOptions())
    options = {name: value for name, value in vars(teacher.options).items() if name not in UNDIGESTED}
    options = {name: value for name, value in options.items() if value != defaults[name]}
    weights = (weight.numpy().tobytes() for model in teacher._models for weight in model.weights)
    return digest_of_bytes(chain([json.dumps(options, sort_keys=True).encode(), teacher.tokenizer.identity], weights))


def _saved_digests(folder: Path, count: int) -> list[str]:
    try:
        if len(saved := list(json.loads((folder / DIGESTS).read_bytes()))) == count:
            return saved
    except (FileNotFoundError, NotADirectoryError, ValueError, TypeError):
        pass
    raise InputError(f"{folder} is damaged, or `distill` did not write it. Move it, or use a new --out.")


def _write_sides(split: Split, folder: Path) -> None:
    for index, side in enumerate(["source", *(["reference"] if split.has_references else [])]):
        with atomic_write(split.path(folder, side)) as file:
            file.writelines(_as_line(pair[index]) for pair in split.pairs)


def _translate(teacher: Translator, split: Split, folder: Path) -> None:
    source = split.path(folder, "source")
    with split.path(folder, "teacher").open("a+b") as file:
        file.seek(0)
        done = size = 0
        for line in file:
            if line.endswith(b"\n"):  # a kill may have cut the last
                done, size = done + 1, size + len(line)
        file.truncate(size)
        if done >= split.size:
            return
        logger.info(f"The teacher translates {source} from line {done + 1:,} of {split.size:,}.")
        rest = islice(_read_texts(source), done, None)
        with counting_lines(split.size - done) as count:
            while sources := list(islice(rest, SAVED_LINES)):
                file.writelines(map(_as_line, _translations(teacher, sources, done, source)))
                file.flush()
                os.fsync(file.fileno())
                done += len(sources)
                count(len(sources))


def _translations(teacher: Translator, sources: list[str], done: int, path: Path) -> list[str]:
    """Blank where there is nothing sound to learn. An output that never ends is most often a loop."""
    readable = list(sources)
    while True:
        try:
            best = [found[0] for found in teacher.candidates(readable, first_line=done, n_best=1, truncate=False)]
            break
        except TextError as error:
            readable[error.line - 1] = ""
    texts = [
        clean_lines(each.text) if source and each.finished and "\0" not in each.text else ""
        for source, each in zip(readable, best, strict=True)
    ]
    if lines := [done + row + 1 for row, text in enumerate(texts) if sources[row] and not text]:
        logger.warning(
            f"The teacher's translation of line {listed(lines)} of {path} is left blank: the line is too long, or "
            "the output is empty or does not end."
        )
    return texts

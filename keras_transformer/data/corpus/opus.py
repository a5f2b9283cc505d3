"""A zip archive of parallel files, as OPUS gives them: Books.de-en.de and Books.de-en.en, beside some others."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath

from keras_transformer.data.corpus.columns import Choice, Label, choose_sides, fold
from keras_transformer.data.corpus.direction import Opened
from keras_transformer.support.errors import InputError, listed
from keras_transformer.support.files import PathLike
from keras_transformer.support.languages import language_of
from keras_transformer.support.lines import arriving_lines, good_lines, open_bytes, paired_lines


def open_opus(path: PathLike, choice: Choice, encoding: str) -> Opened:
    with _archive(path) as archive:
        members = _parallel_files(archive.namelist(), path)
    labels = [Label(code, language=language_of(code, surely=True)) for code in sorted(members)]
    direction, indexes = choose_sides(labels, choice, str(path), are_keys=True)
    names = [members[labels[index].name] for index in indexes]

    def lines(member: str) -> Iterator[str]:
        with _archive(path) as archive, archive.open(member) as file:
            name = f"{member} in {path}"
            yield from good_lines(arriving_lines(file, name, encoding), name)

    direction = direction._replace(source=names[0], target=names[1])
    return direction, lambda: paired_lines(lines(names[0]), lines(names[1]), [f"{names[0]} in {path}", names[1]])


@contextmanager
def _archive(path: PathLike) -> Iterator[zipfile.ZipFile]:
    with open_bytes(path) as file:
        try:
            with zipfile.ZipFile(file) as archive:
                yield archive
        except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:  # the last for a password or a rare method
            raise InputError(f"Cannot read {path} as a zip archive ({error}). Fetch it again, or unpack it.") from None


def _parallel_files(members: list[str], path: PathLike) -> dict[str, str]:
    """By their languages, the members whose names differ only in those."""
    groups: dict[PurePosixPath, dict[str, str]] = {}
    for member in members:
        name = PurePosixPath(member.removesuffix(".txt"))
        label = fold(name.suffix[1:])
        is_language = label and (label in re.split("[.-]", fold(name.stem))[1:] or language_of(label))
        if is_language and not name.name.startswith("."):  # macOS adds a hidden twin of each file
            groups.setdefault(name.with_suffix(""), {})[label] = member
    found = [group for group in groups.values() if len(group) > 1]
    if len(found) != 1:
        raise InputError(
            f"{path} does not hold just one set of parallel files, such as Books.de-en.de and Books.de-en.en, but "
            f"{listed(members) or 'nothing'}. Unpack it, and name the files."
        )
    return found[0]

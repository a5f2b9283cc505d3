"""Two languages of a TMX translation memory."""

from collections.abc import Collection, Iterator
from functools import lru_cache
from itertools import islice, pairwise

from keras_transformer.corpus.bitext import Bitext, Choice, Pair
from keras_transformer.corpus.direction import Direction
from keras_transformer.documents.xml_units import Element, read_units, segment_text
from keras_transformer.errors import InputError, listed
from keras_transformer.files import PathLike
from keras_transformer.languages import covers, related, same_script, standard
from keras_transformer.notes import Notes

OPENING_UNITS = 1000  # the languages are read off these, unless those wanted come only later
_CHOOSE = "Choose with --source-column and --target-column."


def read_tmx(path: PathLike, source: Choice, target: Choice, encoding: str = "utf-8") -> Bitext:
    """By default the source is the header's `srclang`, and the target is the one other language."""
    name = str(path)
    wanted = [None if choice is None else standard(str(choice)) for choice in (source, target)]
    declared, codes = _survey(read_units(path, encoding, "tmx", ["header", "tu"]), wanted)
    direction = _direction(name, declared, codes, wanted)

    def read(notes: Notes) -> Iterator[Pair]:
        for unit in read_units(path, encoding, "tmx", ["tu"]):
            variants = _variants(unit)
            sources, targets = (variants.get(code, []) for code in _chosen(name, direction, tuple(variants)))
            if len(sources) > 1:
                notes["further wordings of a source skipped"] += len(sources) - 1
            text = segment_text(sources[0], notes) if sources and targets else ""
            translations = [each for each in (segment_text(segment, notes) for segment in targets) if each.strip()]
            if text.strip() and translations:
                yield from ((text, translation) for translation in translations)
            else:
                notes[f"units skipped that lack {direction.source} or {direction.target}"] += 1

    return Bitext(name, direction, read)


def _variants(unit: Element) -> dict[str, list[Element]]:
    """The segments under each language."""
    found: dict[str, list[Element]] = {}
    for variant in unit.children("tuv"):
        if code := standard(variant.attributes.get("xml:lang") or variant.attributes.get("lang")):
            found.setdefault(code, []).extend(variant.children("seg"))
    return found


def _survey(units: Iterator[Element], wanted: list[str | None]) -> tuple[str | None, list[str]]:
    """The source language that the file declares, and its languages in their order."""
    declared: str | None = None
    codes: dict[str, object] = {}
    while opening := list(islice(units, OPENING_UNITS)):
        for unit in opening:
            if not declared and unit.attributes.get("srclang", "*all*").lower() != "*all*":
                declared = standard(unit.attributes["srclang"])
            codes |= _variants(unit)
        if len(codes) > 1 and all(any(related(each, code) for code in codes) for each in wanted if each):
            break
    return declared, list(codes)


def _direction(name: str, declared: str | None, codes: list[str], wanted: list[str | None]) -> Direction:
    if len(codes) < 2:
        raise InputError(f"{name} has no two languages, only {listed(codes) or 'empty units'}. Give a translated file.")
    source, target = (each and _offered(name, each, codes) for each in wanted)
    reason = "as given"
    languages = _languages(codes)
    if not source and declared and not (target and related(declared, target)):
        source = next((code for code in [*languages, *codes] if related(declared, code)), None)
        reason = reason if target else "as the file says"
    if guessed := not source and not target and len(languages) == 2:
        source, reason = languages[0], "by their order alone"
    if not (source and target):
        given = source or target
        others = [code for code in languages if not (given and related(given, code))]
        if len(others) != 1:
            raise InputError(f"{name} has the languages {listed(codes, 30)}. {_CHOOSE}")
        source, target = source or others[0], target or others[0]
    if source == target:
        raise InputError(f"The source and the target are both {source}, but {name} has {listed(codes, 30)}. {_CHOOSE}")
    return Direction(source, target, reason, (source, target), guessed)


def _languages(codes: list[str]) -> list[str]:
    """One code for each language, since merged memories mix "en-US" with "en-GB". Two codes alone are the two sides."""
    forms: dict[str, list[str]] = {}
    for code in codes:
        forms.setdefault(code.partition("-")[0], []).append(code)
    if len(forms) == 1:
        return codes
    return [
        code
        for language, found in forms.items()
        for code in ([language] if len(found) > 1 and _one_script(found) else found)
    ]


def _offered(name: str, wanted: str, codes: list[str]) -> str:
    """What to read for a code that the user gave: "de" takes in "de-DE", and "de-DE" makes do with "de"."""
    found = [code for code in codes if covers(wanted, code)] or [code for code in codes if covers(code, wanted)][:1]
    if not found or not _one_script(found):
        problem = f"several forms of {wanted}" if found else f"no language {wanted!r}"
        raise InputError(f"{name} has {problem}. Its languages are {listed(codes, 30)}. {_CHOOSE}")
    return found[0] if len(found) == 1 else wanted


def _one_script(codes: Collection[str]) -> bool:
    return all(same_script(one, other) for one, other in pairwise(codes))


@lru_cache(maxsize=256)
def _chosen(name: str, direction: Direction, codes: tuple[str, ...]) -> list[str]:
    """Which of a unit's languages are the source and the target, or "" for one that it lacks."""
    chosen = []
    for wanted, other in ((direction.source, direction.target), (direction.target, direction.source)):
        found = [wanted] if wanted in codes else [code for code in codes if covers(wanted, code) and code != other]
        if len(found) > 1:
            raise InputError(f"{name} has units in both {found[0]} and {found[1]}. {_CHOOSE}")
        chosen.append(found[0] if found else "")
    return chosen

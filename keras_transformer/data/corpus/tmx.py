"""Two languages of a TMX translation memory."""

from collections.abc import Collection, Iterator
from functools import lru_cache
from itertools import islice, pairwise

from keras_transformer.data.corpus.bitext import reporting
from keras_transformer.data.corpus.columns import CHOOSE, Choice
from keras_transformer.data.corpus.direction import Direction, Opened, Pair
from keras_transformer.documents.xml_units import Element, read_units, segment_text
from keras_transformer.support.errors import InputError, listed
from keras_transformer.support.files import PathLike
from keras_transformer.support.languages import covers, related, same_script, standard
from keras_transformer.support.notes import Notes

OPENING_UNITS = 1000  # the languages are read off these, unless those wanted come only later


def open_tmx(path: PathLike, choice: Choice, encoding: str) -> Opened:
    """By default the source is the header's `srclang`, and the target is the one other language."""
    name = str(path)
    wanted = list(map(standard, choice.glossary_for or choice.columns))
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

    return direction, reporting(name, read)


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
    reason, languages = "as given" if source or target else "as the file says", _languages(codes)
    if not source and declared and not (target and related(declared, target)):
        source = next((code for code in [*languages, *codes] if related(declared, code)), None)
    given = list(filter(None, [source, target]))
    others = [code for code in languages if not any(related(each, code) for each in given)]
    is_settled = source != target if source and target else len(given) + len(others) == 2
    if not is_settled:
        raise InputError(f"{name} has the languages {listed(codes, 30)}. {CHOOSE}.")
    source, target = source or others[0], target or others[-1]
    return Direction(source, target, reason if given else "by their order alone", (source, target), not given)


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
        raise InputError(f"{name} has {problem}. Its languages are {listed(codes, 30)}. {CHOOSE}.")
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
            raise InputError(f"{name} has units in both {found[0]} and {found[1]}. {CHOOSE}.")
        chosen.append(found[0] if found else "")
    return chosen

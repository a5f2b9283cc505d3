"""A run's corpora and validation text, opened as its settings name them."""

import hashlib
import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from keras_transformer.data.corpus.corpus import Corpus, Pair
from keras_transformer.data.corpus.spool import Spool
from keras_transformer.experiment.corpus_settings import MAX_VALIDATION_PAIRS, CorpusSettings
from keras_transformer.experiment.settings import Settings
from keras_transformer.support.errors import InputError
from keras_transformer.support.files import sha256_of
from keras_transformer.support.options import field_names

logger = logging.getLogger(__name__)


@dataclass
class Text:
    part: CorpusSettings
    corpus: Corpus | None  # None for validation text that belongs to no one corpus
    validation: Corpus | None

    @property
    def tag(self) -> str:
        return self.part.tag or ""

    @property
    def holds_out(self) -> int:
        return (self.part.hold_out or 0) if self.corpus and not self.validation else 0

    @cached_property
    def spool(self) -> Spool:
        """The one reading of the corpus."""
        return Spool(self.corpus.with_line_breaks(), self.corpus.name) if self.corpus else Spool((), "")

    def fingerprint(self) -> list[Any]:
        """It changes if the pairs might. Named files are only hashed, but any other corpus must be read."""
        paths = [*self.part.source, *self.part.target, *filter(None, [self.part.table])]
        content = list(map(sha256_of, paths)) if paths and all(map(os.path.isfile, paths)) else self.spool.digest
        return [
            [getattr(self.part, name) for name in field_names(CorpusSettings)],
            content,
            digest_of(self.validation or ()),
        ]


class ValidationSet(NamedTuple):
    name: str
    tag: str
    corpus: Corpus
    held_out: bool

    @property
    def pairs(self) -> list[Pair]:
        return list(islice(filter(all, self.corpus.with_line_breaks()), MAX_VALIDATION_PAIRS))


def open_texts(settings: Settings, corpus: Corpus | None, validation: Corpus | None) -> list[Text]:
    """The run's own, and then those of `mix`."""
    texts = [_opened(settings, corpus, validation, optional=bool(settings.mix))]
    texts += [_opened(settings.beside(keys), keys.get("corpus"), keys.get("valid_corpus")) for keys in settings.mix]
    _refuse_idle_settings(settings, texts)
    return texts


def validation_sets(texts: Sequence[Text], held_out: Sequence[Sequence[Pair]]) -> list[ValidationSet]:
    """Each is named by its tag, or where tags do not tell them apart, by its number."""
    found = [(text, pairs) for text, pairs in zip(texts, held_out, strict=True) if text.validation or pairs]
    tags = [text.tag for text, _ in found]
    names = tags if all(tags) and len(set(tags)) == len(tags) else map(str, range(1, len(tags) + 1))
    return [
        ValidationSet(name, text.tag, text.validation or Corpus.from_pairs(pairs), not text.validation)
        for name, (text, pairs) in zip(names, found, strict=True)
    ]


def digest_of(pairs: Iterable[Pair]) -> str:
    """The kinds of whitespace do not count."""
    return digest_of_bytes("\t".join(" ".join(text.split()) for text in pair).encode() for pair in pairs)


def digest_of_bytes(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()


def _opened(part: CorpusSettings, *given: Any, optional: bool = False) -> Text:
    corpus, validation = (each if isinstance(each, Corpus | None) else Corpus.from_pairs(each) for each in given)
    if corpus and part.names_text:
        raise InputError("Name the text in one way: corpus, source with target, table, or dataset.")
    if not corpus and (part.names_text or not optional):
        corpus = part.open("train", check=False)
    return Text(part, corpus, validation or part.open_validation())


def _refuse_idle_settings(settings: Settings, texts: list[Text]) -> None:
    own, training = texts[0], [text for text in texts if text.corpus]
    if not any(text.validation or text.holds_out for text in texts) and (settings.patience or settings.validate_every):
        raise InputError(
            "patience and validate_every need validation text. Give --valid-source and --valid-target, or --hold-out."
        )
    if not own.corpus and (settings.weight or (own.tag and not own.validation)):
        raise InputError("tag and weight belong to one corpus. Give them inside its --mix, as in tag=fr,weight=2.")
    if len(training) == 1 and training[0].part.weight:
        raise InputError("weight is a corpus's share among several. Add another with --mix, or leave it out.")
    if any(text.part.hold_out for text in texts) and not any(text.holds_out for text in texts):
        logger.warning("Nothing is held out, as hold_out is only for a corpus that has no validation text.")

"""What a call's keywords mean for one translator."""

import os
from collections.abc import Sequence
from typing import Any

from keras_transformer.data.corpus.glossaries import read_terms
from keras_transformer.decoding.options import ALL_HANDLING, HANDLING, DecodingOptions
from keras_transformer.support.errors import InputError, listed
from keras_transformer.support.files import local_path
from keras_transformer.support.languages import Languages


def with_glossary_read(changes: dict[str, Any], languages: Languages) -> dict[str, Any]:
    if isinstance(path := changes.get("glossary"), str | os.PathLike):
        return {**changes, "glossary": read_terms(local_path(path), languages)}
    return changes


def for_documents(changes: dict[str, Any], saved: DecodingOptions) -> dict[str, Any]:
    has_choice = changes.get("text_handling") is not None or any(getattr(saved, name) for name in HANDLING)
    return {**({} if has_choice else ALL_HANDLING), **changes, "protect": True, "n_best": 1}


def with_tag(options: DecodingOptions, learnt: Sequence[str]) -> DecodingOptions:
    tag, names = options.tag or "", listed(filter(None, learnt))
    if tag in (learnt or [""]):
        return options
    if not tag and len(learnt) == 1:
        return options.with_changes(tag=learnt[0])
    if not learnt:
        raise InputError(f"The translator was trained with no tags, so {tag!r} means nothing to it. Leave it out.")
    raise InputError(f"The translator was trained with the tags {names}. Choose one with tag= (--tag).")

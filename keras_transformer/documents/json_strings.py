"""The strings of a JSON file, replaced where they stand, so that keys, numbers and layout stay as they are."""

import json
import re

from keras_transformer.documents.icu import translate_message
from keras_transformer.documents.job import Job
from keras_transformer.errors import InputError

_STRING = re.compile(r'("(?:[^"\\]|\\.)*+")(\s*:)?')


def translate_json(text: str, job: Job) -> str:
    try:
        json.loads(text, strict=False, parse_int=str)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{job.name}, line {error.lineno}, is not JSON ({error.msg}). Look there for a comment, a stray comma "
            "or a missing quotation mark."
        ) from None
    escapes_all = text.isascii() and bool(re.search(r"\\u(?!00[0-7])", text))

    def rewrite(found: re.Match[str]) -> str:
        source = json.loads(found[1], strict=False)
        if found[2]:
            return found[0]
        if re.search("[\ud800-\udfff]", source):
            job.notes["strings left untranslated, because they hold half of a character"] += 1
            return found[0]
        target = translate_message(source, job)
        return found[0] if target == source else json.dumps(target, ensure_ascii=escapes_all)

    return _STRING.sub(rewrite, text)

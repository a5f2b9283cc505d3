"""A document as text with line feeds, and the way back to how it was saved."""

import io
import logging
import re
from collections import Counter
from pathlib import Path

from keras_transformer.documents.job import spliced
from keras_transformer.support.errors import InputError
from keras_transformer.support.lines import OPENING, decoded, encoding_of, make_decoder, open_bytes

logger = logging.getLogger(__name__)

MAX_BYTES = 64 * 2**20
_ENDING = re.compile(r"(?<!\r)\r++\n|\r|\n")  # a file that was converted twice has CR CR LF


class SavedText:
    def __init__(self, path: Path, declaration: re.Pattern[str] | None, encoding: str) -> None:
        decoder = make_decoder(encoding_of(path, declaration, encoding))
        with open_bytes(path) as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES >> 20} MB. Split it, or give its lines to `translate`.")
        text = "".join(decoded(io.BytesIO(content), str(path), decoder))
        self._declaration, self._codec = declaration, decoder.encoding.codec_info.name
        self._mark = "\ufeff" if content.startswith((b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")) else ""
        self._endings = _ENDING.findall(text)
        self.text = _ENDING.sub("\n", text)

    def encode(self, text: str, name: str) -> bytes:
        """Another text, with this one's line endings and mark. It has its encoding too, if that has the characters."""
        if text.count("\n") == len(self._endings):
            endings = iter(self._endings)
            text = self._mark + re.sub("\n", lambda _: next(endings), text)
        else:
            text = self._mark + text.replace("\n", Counter(self._endings or ["\n"]).most_common(1)[0][0])
        declared = list(self._declaration.finditer(text, 0, OPENING)) if self._declaration else []
        # Readers take "ISO-8859-1" for its superset, but a writer must keep to what the file says.
        codec = declared[0][1] if declared and not self._codec.startswith("utf") else self._codec
        try:
            return text.encode(codec)
        except (UnicodeEncodeError, LookupError):
            logger.warning(f"{name} is written in UTF-8, because {codec} lacks some of its characters.")
            return spliced(text, {each.span(1): "UTF-8" for each in declared}).encode()

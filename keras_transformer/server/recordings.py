"""`/transcribe`: an uploaded recording to text or subtitles."""

from pathlib import PurePosixPath
from typing import Any

from keras_transformer.server.bodies import Upload
from keras_transformer.server.calls import Call
from keras_transformer.server.models import DEFAULT, Model, named
from keras_transformer.server.scheduler import BATCH_BYTES
from keras_transformer.speech.audio import AudioError
from keras_transformer.speech.transcripts import FORMATS, Segment, written
from keras_transformer.support.errors import InputError
from keras_transformer.support.options import check_names


async def transcribe(call: Call) -> dict[str, Any]:
    model, upload = named(call.models, call.fields.get("model"), "audio"), call.upload()
    check_names([form := call.text("format", "txt")], FORMATS, "the formats of a transcript")
    language = call.text("language") if call.fields.get("language") else None
    segments = await _segments(call, model, upload, language, timed=form != "txt")
    text, flags = written(segments, form), dict.fromkeys(flag for each in segments for flag in each.flags)
    url = call.download_url(f"{PurePosixPath(upload.name).stem or 'transcript'}.{form}", text.encode())
    return {"text": text, "flags": list(flags), "fileUrl": url}


async def _segments(call: Call, model: Model, upload: Upload, language: str | None, timed: bool) -> list[Segment]:
    if model.segments:
        stream, found = model.segments(upload.content, language=language, timed=timed), []
        try:
            # As a long request, however small: a few bytes can hold minutes of sound.
            while segment := await call.scheduler.call(lambda: next(stream, None), BATCH_BYTES):
                found.append(segment)
        except AudioError as error:
            raise InputError(f"{upload.name} {error.problem}") from None
        return found
    if not (timed or language):
        (row,) = await call.scheduler.rows(model.signatures[DEFAULT], [(upload.content,)])
        if row["status"] != b"ok":
            raise InputError(f"{upload.name} is {row['status'].decode()}. A SavedModel takes only a short WAV file.")
        return [Segment(0, 0, row["text"].decode(), flags=tuple(filter(None, row["flags"].decode().split(","))))]
    raise InputError(f"{model.name} is a SavedModel, which has no times and no choice of language. Serve its model.")

"""`/transcribe`: an uploaded recording to text or subtitles."""

from pathlib import PurePosixPath
from typing import Any

from keras_transformer.server.bodies import Upload
from keras_transformer.server.calls import Call
from keras_transformer.server.models import DEFAULT, Model, named, parsed_flags
from keras_transformer.server.scheduler import BATCH_BYTES
from keras_transformer.speech.audio import AudioError
from keras_transformer.speech.transcripts import FORMATS, Segment, written
from keras_transformer.support.errors import InputError
from keras_transformer.support.options import check_names


async def transcribe(call: Call) -> dict[str, Any]:
    model, upload = named(call.models, call.fields.get("model"), "audio"), call.upload()
    form = call.text("format", "txt")
    check_names([form], FORMATS, "the formats of a transcript")
    language = call.text("language") if call.fields.get("language") else None
    if model.segments:
        segments = await _segments(call, model, upload, language, timed=form != "txt" or call.flag("all_formats"))
    elif form == "txt" and not language:
        segments = await _segments_of_export(call, model, upload)
    else:
        raise InputError(
            f"{model.name} is a SavedModel, which has no times and no choice of language. Serve its model."
        )

    text = written(segments, form)
    flags = dict.fromkeys(flag for segment in segments for flag in segment.flags)
    url = call.download_url(f"{PurePosixPath(upload.name).stem or 'transcript'}.{form}", text.encode())
    answer: dict[str, Any] = {"text": text, "flags": list(flags), "fileUrl": url}
    if call.flag("all_formats"):
        answer["formats"] = {each: written(segments, each) for each in (FORMATS if model.segments else ["txt"])}
    return answer


async def _segments(call: Call, model: Model, upload: Upload, language: str | None, timed: bool) -> list[Segment]:
    """A few minutes of sound at a time, so that other requests get their turn and a cancelled one stops."""
    assert model.segments is not None
    passes = model.segments(upload.content, language=language, timed=timed)
    segments = []
    try:
        # As a long request, however small: a few bytes can hold minutes of sound.
        while (found := await call.scheduler.call(lambda: next(passes, None), BATCH_BYTES)) is not None:
            segments += found
    except AudioError as error:
        raise InputError(f"{upload.name} {error.problem}") from None
    return segments


async def _segments_of_export(call: Call, model: Model, upload: Upload) -> list[Segment]:
    (row,) = await call.scheduler.rows(model.signatures[DEFAULT], [(upload.content,)])
    if row["status"] != b"ok":
        raise InputError(f"{upload.name} is {row['status'].decode()}. A SavedModel takes only a short WAV file.")
    return [Segment(0, 0, row["text"].decode(), flags=parsed_flags(row["flags"]))]

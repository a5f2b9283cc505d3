"""`Transcriber` with its defaults, so with its checks."""

from hearing import TASK, take_turns_with

import keras_transformer as kt

transcriber = kt.Transcriber.from_pretrained(TASK["published"])
transcriber.engine = TASK.get("engine", transcriber.engine)
take_turns_with(lambda recordings, _: transcriber.transcribe(recordings, language="en"))

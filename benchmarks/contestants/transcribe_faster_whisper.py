"""The published model, converted by CTranslate2, in faster-whisper. It has no call for several recordings."""

import os
from pathlib import Path

from ctranslate2.converters import TransformersConverter
from faster_whisper import WhisperModel
from hearing import TASK, take_turns_with

GREEDY = {"language": "en", "beam_size": 1, "temperature": 0, "condition_on_previous_text": False}

folder = str(Path(TASK["work"], f"faster-whisper-{TASK.get('quantization')}"))
TransformersConverter(TASK["published"], copy_files=["tokenizer.json"]).convert(folder, force=True)
threads = int(os.getenv("OMP_NUM_THREADS", os.cpu_count()))
model = WhisperModel(folder, "cpu", compute_type=TASK.get("quantization", "float32"), cpu_threads=threads)


def transcribe(recordings, is_long):
    results = (model.transcribe(each, without_timestamps=not is_long, **GREEDY) for each in recordings)
    return ["".join(segment.text for segment in segments) for segments, _ in results]


take_turns_with(transcribe)

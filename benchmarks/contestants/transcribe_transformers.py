"""The published model in transformers on PyTorch. A long recording takes its sequential algorithm."""

import transformers
from hearing import TASK, take_turns_with

processor = transformers.WhisperProcessor.from_pretrained(TASK["published"])
model = transformers.WhisperForConditionalGeneration.from_pretrained(TASK["published"], dtype="float32").eval()


def transcribe(recordings, is_long):
    whole = {"truncation": False, "padding": "longest", "return_attention_mask": True} if is_long else {}
    features = processor(recordings, sampling_rate=16_000, return_tensors="pt", **whole)
    ids = model.generate(**features, language="en", task="transcribe", return_timestamps=is_long)
    return processor.batch_decode(ids, skip_special_tokens=True)


take_turns_with(transcribe)

"""The graphs in ONNX Runtime. This file knows nothing of TensorFlow."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime


class Sessions:
    """Several threads may use them at once."""

    def __init__(self, folder: Path, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        options.add_session_config_entry("session.force_spinning_stop", "1")  # the search needs the cores between steps
        self.encoder, self.decoder, self.output = (
            onnxruntime.InferenceSession(folder / f"{name}.onnx", options, ["CPUExecutionProvider"])
            for name in ("encoder", "decoder", "output")
        )
        self.source_names = [each.name for each in self.encoder.get_inputs()]
        self.memory_names = [each.name for each in self.encoder.get_outputs()]
        self.empty_cache = {
            each.name: np.zeros([1, each.shape[1], 0, each.shape[3]], np.float32)
            for each in self.decoder.get_inputs()
            if each.name.startswith("cache")
        }

    def encode(self, source: Sequence[np.ndarray]) -> list[np.ndarray]:
        if source[0].ndim > 2 and len(source[0]) > 1:  # frames or pixels, of which one row fills the cores and caches
            rows = [self.encode([part[row : row + 1] for part in source]) for row in range(len(source[0]))]
            return list(map(np.concatenate, zip(*rows, strict=True)))
        return self.encoder.run(None, dict(zip(self.source_names, source, strict=True)))

    def logits(self, hidden: np.ndarray) -> np.ndarray:
        return self.output.run(None, {"hidden": hidden})[0]


class Decoding:
    """What the decoder keeps from step to step for some sentences. A search only says which rows go on."""

    def __init__(self, sessions: Sessions, source: Sequence[np.ndarray]) -> None:
        self.sessions, self.sentences, self.cache = sessions, len(source[0]), sessions.empty_cache
        self.memory = dict(zip(sessions.memory_names, sessions.encode(source), strict=True))

    def keep(self, sentences: np.ndarray) -> None:
        """Go on with these of the last step's sentences."""
        if sentences.tolist() != list(range(self.sentences)):
            self.memory, self.sentences = {name: part[sentences] for name, part in self.memory.items()}, len(sentences)

    def hidden(self, tokens: np.ndarray, position: int, parents: np.ndarray) -> np.ndarray:
        """`[rows]` to `[rows, d_model]`. Each row goes on from its parent, a row of the last step."""
        if position == 0:  # which may come again, as after Whisper has told the language
            self.cache, parents = self.sessions.empty_cache, np.zeros_like(parents)
        inputs = {"tokens": tokens, "position": np.array(position, np.int32), "parents": parents}
        hidden, *cache = self.sessions.decoder.run(None, inputs | self.cache | self.memory)
        self.cache = dict(zip(self.cache, cache, strict=True))
        return hidden

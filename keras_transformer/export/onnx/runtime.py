"""The graphs in ONNX Runtime. This file knows nothing of TensorFlow."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime

FIRST_SIZE = 64  # positions that an in-place cache has room for. It doubles when it is full


class Sessions:
    """Several threads may use them at once."""

    def __init__(self, folder: Path, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        options.add_session_config_entry("session.force_spinning_stop", "1")  # the search needs the cores between steps
        self.encoder, self.decoder, self.output = (
            onnxruntime.InferenceSession(folder / f"{name}.onnx", options, ["CPUExecutionProvider"])
            for name in ("encoder", "decoder", "output")
        )
        self.source_names = [each.name for each in self.encoder.get_inputs()]
        self.memory_names = [each.name for each in self.encoder.get_outputs()]
        self.decoder_shapes = {each.name: each.shape for each in self.decoder.get_inputs()}

    def encode(self, source: Sequence[np.ndarray]) -> list[np.ndarray]:
        if source[0].ndim > 2 and len(source[0]) > 1:  # frames or pixels, of which one row fills the cores and caches
            rows = [self.encode([part[row : row + 1] for part in source]) for row in range(len(source[0]))]
            return list(map(np.concatenate, zip(*rows, strict=True)))
        return self.encoder.run(None, dict(zip(self.source_names, source, strict=True)))

    def logits(self, hidden: np.ndarray) -> np.ndarray:
        return self.output.run(None, {"hidden": hidden})[0]

    def empty_cache(self, prefix: str) -> dict[str, np.ndarray]:
        """For each of the decoder's inputs whose name begins so: `[1, heads, 0, dim]`."""
        shapes = {name: shape for name, shape in self.decoder_shapes.items() if name.startswith(prefix)}
        return {name: np.zeros([1, heads, 0, dim], np.float32) for name, (_, heads, _, dim) in shapes.items()}


class Decoding:
    """What the decoder keeps from step to step for some sentences. A search only says which rows go on."""

    def __init__(self, sessions: Sessions, source: Sequence[np.ndarray]) -> None:
        self.sessions = sessions
        self.sentences = len(source[0])
        self.memory = dict(zip(sessions.memory_names, sessions.encode(source), strict=True))

    def keep(self, sentences: np.ndarray) -> None:
        """Go on with these of the last step's sentences."""
        if sentences.tolist() != list(range(self.sentences)):
            self.memory = {name: part[sentences] for name, part in self.memory.items()}
            self.sentences = len(sentences)

    def hidden(self, tokens: np.ndarray, position: int, parents: np.ndarray) -> np.ndarray:
        """`[rows]` to `[rows, d_model]`. Each row goes on from its parent, a row of the last step."""
        if position == 0:  # which may come again, as after Whisper has told the language
            in_place = "slot_count" in self.sessions.decoder_shapes
            self._cache = InPlaceCache(self.sessions) if in_place else CopiedCache(self.sessions)
            parents = np.zeros_like(parents)
        inputs = {"tokens": tokens, "position": np.array(position, np.int32), **self.memory}
        return self._cache.step(inputs, position, parents)


class CopiedCache:
    """The graph reorders it and gives it back one position longer, by standard operators."""

    def __init__(self, sessions: Sessions) -> None:
        self._decoder = sessions.decoder
        self._parts = sessions.empty_cache("cache")

    def step(self, inputs: dict[str, np.ndarray], position: int, parents: np.ndarray) -> np.ndarray:
        hidden, *parts = self._decoder.run(None, {**inputs, **self._parts, "parents": parents})
        self._parts = dict(zip(self._parts, parts, strict=True))
        return hidden


class InPlaceCache:
    """Buffers `[slots, heads, size, dim]`. Row r writes to slot r, and a table says where its earlier positions are."""

    def __init__(self, sessions: Sessions) -> None:
        self._decoder = sessions.decoder
        self._binding = sessions.decoder.io_binding()
        self._buffers = sessions.empty_cache("buffer")
        self._slots_of_positions = np.zeros([1, 0], np.int32)  # [slots, size]

    def step(self, inputs: dict[str, np.ndarray], position: int, parents: np.ndarray) -> np.ndarray:
        rows = len(parents)
        slots, size = self._slots_of_positions.shape
        earlier = self._slots_of_positions[parents, :position]
        if position < size and slots // 2 < rows <= slots:
            self._slots_of_positions[:rows, :position] = earlier
        else:  # they are full, or most slots would be computed for nothing
            self._move_to_new_buffers(earlier, size if position < size else max(FIRST_SIZE, 2 * size))
        slots = len(self._slots_of_positions)

        inputs["slots_of_positions"] = self._slots_of_positions[None]
        inputs["rows_of_slots"] = np.minimum(np.arange(slots, dtype=np.int32), rows - 1)
        inputs["slot_count"] = np.array([slots], np.int32)
        for name, array in inputs.items():
            self._binding.bind_cpu_input(name, array)
        self._binding.bind_output("hidden")
        self._decoder.run_with_iobinding(self._binding)
        return self._binding.get_outputs()[0].numpy()

    def _move_to_new_buffers(self, earlier: np.ndarray, size: int) -> None:
        """With a slot for each row, that holds all its own positions. `earlier` says where those are now."""
        rows, written = earlier.shape
        self._binding.clear_binding_outputs()
        self._binding.bind_output("hidden")
        for name, old in self._buffers.items():
            new = np.empty([rows, old.shape[1], size, old.shape[3]], np.float32)
            new[:, :, :written] = old[earlier, :, np.arange(written)].transpose(0, 2, 1, 3)
            self._buffers[name] = new
            shared = onnxruntime.OrtValue.ortvalue_from_numpy(new)  # which is no copy
            self._binding.bind_ortvalue_input(name, shared)
            self._binding.bind_ortvalue_output(f"next_{name}", shared)
        self._slots_of_positions = np.repeat(np.arange(rows, dtype=np.int32)[:, None], size, axis=1)

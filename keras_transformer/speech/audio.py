"""A file, its bytes or an array, as mono samples at 16 kHz. PyAV decodes and resamples, a little at a time."""

import importlib
import io
import os
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from keras_transformer.speech import RATE
from keras_transformer.support.errors import InputError
from keras_transformer.support.files import PathLike

Audio: TypeAlias = PathLike | bytes | np.ndarray

# FFmpeg also reads playlists, which would open other files and addresses.
CONTAINERS = "wav,w64,flac,mp3,mov,aac,ogg,matroska,aiff,caf,au,nistsphere,amr,asf,avi,mpegts"
MAY_BE_LOST = 0.2  # seconds, before a file counts as damaged
UNKNOWN_SIZE = 0x7FFF_0000  # bytes. A program that writes a WAV file to a pipe states this much or more, or else 0
RATES = range(1_000, 768_001)


class AudioError(InputError):
    """A recording cannot be read. `problem` goes on from its name."""

    def __init__(self, name: str, problem: str) -> None:
        super().__init__(name, problem)
        self.name, self.problem = name, problem

    def __str__(self) -> str:
        return f"{self.name} {self.problem}"


def extra(package: str) -> Any:
    try:
        return importlib.import_module(package)
    except ImportError:
        raise InputError('Speech needs the extra `speech`. In the checkout: pip install ".[speech]"') from None


class Recording:
    """Iterating gives its samples in blocks. By the first block, `seconds` is its length, if the file tells it.

    Args:
        number: Its place in a list, which names it if it has no path.
        sample_rate: An array's.
    """

    def __init__(self, audio: Audio, number: int = 1, sample_rate: int = RATE) -> None:
        self.is_path = isinstance(audio, str | os.PathLike)
        self.name = str(audio) if self.is_path else f"Recording {number}"
        self.audio, self.sample_rate, self.seconds = audio, sample_rate, 0.0

    def __iter__(self) -> Iterator[np.ndarray]:
        av, samples = extra("av"), 0
        try:
            for block in self._of_file() if self.is_path or isinstance(self.audio, bytes) else self._of_array():
                if not np.isfinite(block).all():
                    raise AudioError(self.name, "holds samples that are NaN or infinite. Mend or record it again.")
                samples += len(block)
                yield block
        except av.FFmpegError as error:
            problem = f"is damaged after {samples / RATE:.1f} s" if samples else "is damaged, or is no audio file"
            raise AudioError(self.name, f"{problem} ({error.strerror}). Copy or convert it again.") from None
        except OSError as error:
            raise AudioError(self.name, f"cannot be read ({error.strerror}). Check the path.") from None
        if not samples:
            raise AudioError(self.name, "holds no samples. Record it again.")

    def read(self, enough: float = np.inf) -> np.ndarray:
        """All samples, or the first blocks that hold `enough`."""
        blocks = []
        for block in self:
            blocks.append(block)
            if (enough := enough - len(block)) <= 0:
                break
        return np.concatenate(blocks)

    def _of_file(self) -> Iterator[np.ndarray]:
        audio: Any = self.audio
        with open(audio, "rb") if self.is_path else io.BufferedReader(io.BytesIO(audio)) as file:
            if not (header := file.peek(8)):
                raise AudioError(self.name, "is empty. Copy or record it again.")
            if header.startswith(b"RIFF") and file.seekable():  # FFmpeg does not mind a WAV file's missing end
                stated, size = int.from_bytes(header[4:8], "little"), file.seek(0, os.SEEK_END)
                if size + 64 < stated < UNKNOWN_SIZE:  # some programs count the header twice
                    raise self._cut_off(f"{size:,} of {stated + 8:,} bytes")
                file.seek(0)
            # Without a name, whose ending FFmpeg would trust.
            methods = {name: getattr(file, name) for name in ("read", "seek", "tell", "seekable")}
            yield from _resampled(self._frames(SimpleNamespace(**methods)))

    def _frames(self, file: object) -> Iterator[Any]:
        av = extra("av")
        with av.open(file, "r", options={"format_whitelist": CONTAINERS}, metadata_errors="replace") as container:
            if (stream := container.streams.best("audio")) is None or stream.codec_context is None:
                raise AudioError(self.name, "has no sound track that can be decoded. Convert it to WAV or FLAC.")
            self.seconds = float(stream.duration * stream.time_base if stream.duration else 0)
            decoded = lost = 0.0
            for packet in container.demux(stream):
                try:
                    frames = packet.decode()
                except av.InvalidDataError:  # as a tag between two joined MP3 files gives
                    frames, lost = [], lost + float((packet.duration or 0) * stream.time_base or MAY_BE_LOST)
                    if lost > MAY_BE_LOST:
                        raise
                for frame in frames:
                    self._check_rate(frame.sample_rate)
                    decoded += frame.samples / frame.sample_rate
                    yield frame
            # The other formats' lengths are guesses. An MP3 file that tells its encoder's delay tells its length too.
            kind = container.format.name.split(",")[0]
            is_stated = kind in ("flac", "mov") or (kind == "mp3" and stream.start_time)
            if is_stated and decoded + MAY_BE_LOST < self.seconds:
                raise self._cut_off(f"{decoded:.1f} of {self.seconds:.1f} s")

    def _cut_off(self, share: str) -> AudioError:
        return AudioError(self.name, f"is cut off: it has {share}. Copy it again, or convert it to keep that much.")

    def _of_array(self) -> Iterator[np.ndarray]:
        array = np.asarray(self.audio)
        if array.dtype.kind not in "fiu" or array.ndim not in (1, 2):
            raise AudioError(self.name, "must be a path, a file's bytes, or an array of samples with 1 or 2 axes.")
        self._check_rate(self.sample_rate)
        peak = max(float(array.max(initial=0)), -float(array.min(initial=0)))
        full = 1 if array.dtype.kind == "f" else 2 ** (8 * array.itemsize - 1)
        if 100 * full < peak < np.inf or (array.dtype.kind != "f" and 0 < peak <= full / 2**16):
            raise AudioError(self.name, f"is {array.dtype} with a peak of {peak:g}. Give floats from -1 to 1.")
        array = array[:, None] if array.ndim == 1 else array.T if array.shape[0] < array.shape[1] else array
        self.seconds = len(array) / self.sample_rate
        yield from _resampled(self._frame(array[at : at + RATE]) for at in range(0, len(array), RATE))

    def _frame(self, block: np.ndarray) -> Any:
        """From `[samples, channels]`. Whole numbers fill their type's range."""
        samples = block.mean(axis=1)
        if block.dtype.kind != "f":
            samples = samples / 2 ** (8 * block.itemsize - 1) - (block.dtype.kind == "u")
        frame = extra("av").AudioFrame.from_ndarray(samples.astype(np.float32)[None], "flt", "mono")
        frame.sample_rate = self.sample_rate
        return frame

    def _check_rate(self, rate: int) -> None:
        if rate not in RATES:
            raise AudioError(self.name, f"has the sample rate {rate!r}. Give one from {RATES[0]:,} to {RATES[-1]:,}.")


def _resampled(frames: Iterable[Any]) -> Iterator[np.ndarray]:
    """The channels' mean. Files that were joined may change their rate or channels on the way."""
    for _, alike in groupby(frames, lambda frame: (frame.format.name, frame.layout.name, frame.sample_rate)):
        resampler = extra("av").AudioResampler("fltp", rate=RATE)
        for frame in chain(alike, [None]):
            for each in resampler.resample(frame):
                yield each.to_ndarray().mean(axis=0)

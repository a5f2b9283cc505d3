"""A file, its bytes or an array, as mono samples at 16 kHz. PyAV decodes and resamples, a little at a time."""

import gc
import importlib
import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, groupby
from types import SimpleNamespace
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from keras_transformer.speech import RATE
from keras_transformer.speech.containers import CONTAINERS, HAVE_TIMESTAMPS, STATE_THEIR_SECONDS, stated_size
from keras_transformer.support.errors import InputError
from keras_transformer.support.files import PathLike

Audio: TypeAlias = PathLike | bytes | np.ndarray

MISCOUNTED_BYTES = 72  # some programs count a WAV file's header twice
MAY_BE_LOST = 0.2  # seconds, before a file counts as damaged
SHORTEST_GAP = 0.1  # seconds. Timestamps are rounded, and some wander
RESTART = 1.0  # seconds by which timestamps go back where two files were joined
MOST_GAP_HOURS = 6
INVERTED = -0.5  # the correlation of two channels, below which they cancel each other
MICROSECONDS = 1_000_000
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
        blocks, samples = [], 0
        for block in self:
            blocks.append(block)
            samples += len(block)
            if samples >= enough:
                break
        return np.concatenate(blocks)

    def _of_file(self) -> Iterator[np.ndarray]:
        audio: Any = self.audio
        with open(audio, "rb") if self.is_path else io.BufferedReader(io.BytesIO(audio)) as file:
            if not file.peek(1):
                raise AudioError(self.name, "is empty. Copy or record it again.")
            if file.seekable():
                stated, size = stated_size(file), file.seek(0, os.SEEK_END)
                if size + MISCOUNTED_BYTES < stated:
                    raise self._cut_off(f"it has {size:,} bytes, and states {stated:,}")
                file.seek(0)
            with self._container(file) as container:
                stream = container.streams.best("audio")
                if stream is None or stream.codec_context is None:
                    raise AudioError(self.name, "has no sound track that can be decoded. Convert it to WAV or FLAC.")
                self.seconds = (container.duration or 0) / MICROSECONDS
                frames = self._frames(container, stream)
                if _kind(container) in HAVE_TIMESTAMPS:
                    frames = self._with_gaps_filled(frames, _time_zero(container))
                yield from _resampled(frames)

    def _container(self, file: BinaryIO) -> Any:
        av = extra("av")
        # Without a name, whose ending FFmpeg would trust.
        nameless = SimpleNamespace(read=file.read, seek=file.seek, tell=file.tell, seekable=file.seekable)
        try:
            return av.open(nameless, "r", options={"format_whitelist": ",".join(CONTAINERS)}, metadata_errors="replace")
        except av.ArgumentError:  # FFmpeg knows its kind, which is not in that list
            raise AudioError(self.name, "is no audio file of a supported kind. Convert it to WAV or FLAC.") from None

    def _frames(self, container: Any, stream: Any) -> Iterator[Any]:
        av = extra("av")
        decoded = lost = reached = 0.0  # seconds
        for packet in container.demux(stream):
            duration = float((packet.duration or 0) * stream.time_base)
            if packet.pts is not None:
                reached = max(reached, float((packet.pts - (stream.start_time or 0)) * stream.time_base) + duration)
            try:
                frames = packet.decode()
            except av.InvalidDataError:  # as a tag between two joined MP3 files gives
                lost += duration or MAY_BE_LOST
                if lost > MAY_BE_LOST:
                    raise
                continue
            for frame in frames:
                self._check_rate(frame.sample_rate)
                decoded += frame.samples / frame.sample_rate
                yield frame
        found, stated = max(decoded, reached), _stated_seconds(container, stream)
        if found + MAY_BE_LOST < stated:
            raise self._cut_off(f"it has {found:.1f} s, and states {stated:.1f}")

    def _with_gaps_filled(self, frames: Iterable[Any], time_zero: float) -> Iterator[Any]:
        """Silence goes wherever the timestamps skip ahead. So a sample's place tells its time in the file."""
        expected, filled = time_zero, 0.0
        for frame in frames:
            gap = 0.0 if frame.time is None else frame.time - expected
            if gap > SHORTEST_GAP:
                filled += gap
                if filled > MOST_GAP_HOURS * 3600:
                    problem = f"has timestamps that skip over {MOST_GAP_HOURS} hours. Convert it to WAV or FLAC."
                    raise AudioError(self.name, problem)
                yield from _silent_frames(round(gap * RATE))
            if gap > SHORTEST_GAP or gap < -RESTART:
                expected = frame.time
            expected += frame.samples / frame.sample_rate
            yield frame

    def _cut_off(self, evidence: str) -> AudioError:
        return AudioError(self.name, f"is cut off: {evidence}. Copy it again, or convert it to keep that much.")

    def _of_array(self) -> Iterator[np.ndarray]:
        array = np.asarray(self.audio)
        if array.dtype.kind not in "fiu" or array.ndim not in (1, 2):
            raise AudioError(self.name, "must be a path, a file's bytes, or an array of samples with 1 or 2 axes.")
        self._check_rate(self.sample_rate)
        self._check_scale(array)
        channels = np.atleast_2d(array)  # [channels, samples]
        if channels.shape[0] > channels.shape[1]:
            channels = channels.T
        length = channels.shape[1] if array.size else 0
        second = int(self.sample_rate)
        self.seconds = length / second
        blocks = (_mixed(_as_floats(channels[:, at : at + second])) for at in range(0, length, second))
        yield from _resampled(_mono_frame(block, second) for block in blocks)

    def _check_scale(self, array: np.ndarray) -> None:
        """Samples of 16 bits that were cast to another type would be deafening, or silent."""
        peak = max(float(array.max(initial=0)), -float(array.min(initial=0)))
        is_float = array.dtype.kind == "f"
        too_large = is_float and 100 < peak < np.inf
        too_small = not is_float and 0 < peak <= _full_scale(array) / 2**16
        if too_large or too_small:
            raise AudioError(self.name, f"is {array.dtype} with a peak of {peak:g}. Give floats from -1 to 1.")

    def _check_rate(self, rate: int) -> None:
        if rate not in RATES:
            raise AudioError(self.name, f"has the sample rate {rate!r}. Give one from {RATES[0]:,} to {RATES[-1]:,}.")


def _kind(container: Any) -> str:
    return container.format.name.split(",")[0]


def _stated_seconds(container: Any, stream: Any) -> float:
    """The sound's length, or 0 where FFmpeg only guesses it. An MP3 file that tells its encoder's delay tells it."""
    is_stated = _kind(container) in STATE_THEIR_SECONDS or (_kind(container) == "mp3" and bool(stream.start_time))
    return float((stream.duration or 0) * stream.time_base) if is_stated else 0.0


def _time_zero(container: Any) -> float:
    """The timestamp that a player shows as 0:00. What was taken from a broadcast has a clock that starts anywhere."""
    start = (container.start_time or 0) / MICROSECONDS
    counts_from_zero = _kind(container) in ("mov", "matroska") and start < 3600
    return 0.0 if counts_from_zero else start


def _full_scale(integers: np.ndarray) -> int:
    return 2 ** (8 * integers.itemsize - 1)


def _as_floats(samples: np.ndarray) -> np.ndarray:
    if samples.dtype.kind == "f":
        return samples
    middle = 1 if samples.dtype.kind == "u" else 0
    return samples / _full_scale(samples) - middle


def _mono_frame(samples: np.ndarray, rate: int) -> Any:
    frame = extra("av").AudioFrame.from_ndarray(samples.astype(np.float32)[None], "fltp", "mono")
    frame.sample_rate = rate
    return frame


def _silent_frames(samples: int) -> Iterator[Any]:
    for done in range(0, samples, RATE):
        yield _mono_frame(np.zeros(min(RATE, samples - done)), RATE)


def _mixed(channels: np.ndarray) -> np.ndarray:
    """The mean of `[channels, samples]`. Those that would cancel the first loud one are inverted for it."""
    if len(channels) == 1:
        return channels[0]
    with np.errstate(all="ignore"):  # what is not finite is refused afterwards
        norms = np.linalg.norm(channels.astype(np.float64), axis=1)
        loud = np.argmax(norms >= norms.max() / 2)
        products = np.sum(channels * channels[loud], axis=1, dtype=np.float64)
        inverted = products < INVERTED * norms * norms[loud]
        return np.where(inverted[:, None], -channels, channels).mean(axis=0)


def _resampled(frames: Iterable[Any]) -> Iterator[np.ndarray]:
    """Mono blocks of about a second. Files that were joined may change their rate or channels on the way."""
    for _, alike in groupby(frames, lambda frame: (frame.format.name, frame.layout.name, frame.sample_rate)):
        pending, samples = [], 0
        with _resampler() as resampler:
            for frame in chain(alike, [None]):  # None asks for the rest
                for resampled in resampler.resample(frame):
                    pending.append(resampled.to_ndarray())
                    samples += resampled.samples
                if pending and (samples >= RATE or frame is None):
                    yield _mixed(np.concatenate(pending, axis=1))
                    pending, samples = [], 0


@contextmanager
def _resampler() -> Iterator[Any]:
    """PyAV's, freed on exit. Its graph and that graph's filters refer to each other, and it cannot be closed.

    So its memory would wait for the garbage collector, which does not see how large it is.
    """
    av = extra("av")
    resampler = av.AudioResampler("fltp", rate=RATE, threads=1)
    try:
        yield resampler
    finally:
        graphs = [each for each in gc.get_referents(resampler) if isinstance(each, av.filter.Graph)]
        for referent in gc.get_referents(*graphs):
            if isinstance(referent, dict | list):  # the graph's filters
                referent.clear()

"""Feeding recordings to the graph: short ones several at a time, and a long one a few minutes at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from keras_transformer.speech import RATE
from keras_transformer.speech.audio import AudioError, Recording
from keras_transformer.speech.checks import FLAGS
from keras_transformer.speech.graph import BATCH_ROWS, BATCH_SECONDS, Segments, Transcribed
from keras_transformer.speech.transcripts import Segment
from keras_transformer.speech.windows import Parts

PART = BATCH_SECONDS * RATE * 5 // 6  # samples. Windows that end at pauses are not full


@dataclass
class Progress:
    """How far a recording has come."""

    recording: Recording
    given_language: int  # its token, or 0 to detect each window's
    latest_language: int = 0  # that of its last text
    done: int = 0  # samples
    pending: list[np.ndarray] = field(default_factory=list)  # those that were read, and are not done
    ended: bool = False
    error: AudioError | None = None


def stream(
    graph: Callable[[Parts], Transcribed], recordings: Iterable[Progress], codes: dict[int, str | None], timed: bool
) -> Iterator[tuple[Progress, list[Segment]]]:
    """A recording's new segments, after each pass of the graph over it. `codes` names the languages' tokens."""
    for batch in _batches(recordings):
        samples = [np.concatenate([np.zeros(0, np.float32), *each.pending]) for each in batch]
        parts = Parts(
            samples=np.concatenate(samples),
            lengths=[len(each) for each in samples],
            goes_on=[not each.ended for each in batch],
            untimed=[not timed and each.done == 0 for each in batch],
            given_languages=[each.given_language for each in batch],
            earlier_languages=[each.latest_language for each in batch],
        )
        result = graph(parts)
        columns = [column.numpy() for column in result.segments]
        rows = [Segments(*row) for row in zip(*columns, strict=True)]
        for index, each in enumerate(batch):
            own_rows = [row for row in rows if row.parts == index]
            segments = [_segment(row, each.done, codes) for row in own_rows]
            for row in own_rows:
                each.latest_language = int(row.languages) or each.latest_language
            used = int(result.used[index])
            each.done += used
            each.pending = [samples[index][used:].copy()]
            yield each, segments


def _batches(recordings: Iterable[Progress]) -> Iterator[list[Progress]]:
    """A recording that has not ended closes its batch. It reads on once that is done."""
    batch: list[Progress] = []
    size = 0
    for each in recordings:
        batch.append(each)
        try:
            for block in each.recording:
                each.pending.append(block)
                size += len(block)
                if size >= PART:
                    yield batch
                    batch, size = [each], len(each.pending[0])
        except AudioError as error:
            each.error, each.pending = error, []
        each.ended = True
        if len(batch) == BATCH_ROWS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _segment(row: Segments, offset: int, codes: dict[int, str | None]) -> Segment:
    start, end = (offset + int(row.starts)) / RATE, (offset + int(row.ends)) / RATE
    flags = tuple(name for name, raised in zip(FLAGS, row.flags, strict=True) if raised)
    return Segment(start, end, row.texts.decode(), codes[row.languages], flags)

"""Feeding recordings to the graph: short ones several at a time, and a long one a few minutes at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from keras_transformer.speech import RATE
from keras_transformer.speech.audio import AudioError, Recording
from keras_transformer.speech.checks import FLAGS
from keras_transformer.speech.graph import BATCH_ROWS, BATCH_SECONDS, Parts, Segments, Transcribed
from keras_transformer.speech.transcripts import Segment

PART = BATCH_SECONDS * RATE * 5 // 6  # samples. Windows that end at pauses are not full


@dataclass
class Progress:
    """How far a recording has come."""

    recording: Recording
    language: int  # its token, or 0 until it is known
    done: int = 0  # samples
    held: list[np.ndarray] = field(default_factory=list)  # those that were read, and are not done
    ended: bool = False
    error: AudioError | None = None


def stream(
    graph: Callable[[Parts], Transcribed], recordings: Iterable[Progress], codes: dict[int, str | None], timed: bool
) -> Iterator[tuple[Progress, list[Segment]]]:
    """A recording's new segments, after each pass of the graph over it. `codes` names the languages' tokens."""
    for batch in _batches(recordings):
        samples = [np.concatenate([np.zeros(0, np.float32), *each.held]) for each in batch]
        columns = zip(*((not each.ended, not (timed or each.done), each.language) for each in batch), strict=True)
        result = graph(Parts(np.concatenate(samples), list(map(len, samples)), *map(list, columns)))
        rows = [Segments(*row) for row in zip(*(column.numpy() for column in result.segments), strict=True)]
        for index, each in enumerate(batch):
            segments = [_segment(row, each.done, codes) for row in rows if row.parts == index]
            used, each.language = int(result.used[index]), int(result.languages[index])
            each.done, each.held = each.done + used, [samples[index][used:].copy()]
            yield each, segments


def _batches(recordings: Iterable[Progress]) -> Iterator[list[Progress]]:
    """A recording that has not ended closes its batch. It reads on once that is done."""
    batch: list[Progress] = []
    size = 0
    for each in recordings:
        batch.append(each)
        try:
            for block in each.recording:
                each.held.append(block)
                if (size := size + len(block)) >= PART:
                    yield batch
                    batch, size = [each], len(each.held[0])
        except AudioError as error:
            each.error, each.held = error, []
        each.ended = True
        if len(batch) == BATCH_ROWS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _segment(row: Segments, offset: int, codes: dict[int, str | None]) -> Segment:
    start, end = ((offset + int(sample)) / RATE for sample in (row.starts, row.ends))
    flags = tuple(name for name, raised in zip(FLAGS, row.flags, strict=True) if raised)
    return Segment(start, end, row.texts.decode(), codes[row.languages], flags)

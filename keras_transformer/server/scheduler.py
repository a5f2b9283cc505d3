"""When each request's rows reach a model.

Short requests and long ones have a thread each, so a short one never waits for a long one. A long request goes a
batch at a time. So long requests take turns, and one that is cancelled stops there.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from starlette.exceptions import HTTPException

Row: TypeAlias = tuple[bytes, ...]  # a value for each input
Function: TypeAlias = Callable[[list[Row]], list[Any]]  # gives a result for each row
Result = TypeVar("Result")

ROW_BYTES = 64  # what each row counts for beside its own bytes
SHORT_BYTES, BATCH_BYTES = 2**11, 6 * 2**10  # about 10 and 32 sentences
MAX_SENTENCES = 100_000  # in one request


def busy() -> HTTPException:
    return HTTPException(429, "The server is busy. Try again in a moment.", {"Retry-After": "1"})


class Scheduler:
    def __init__(self, max_queue: int, on_batch: Callable[[int], None]) -> None:
        self._max_queue, self._on_batch = max_queue, on_batch
        self._short, self._long = _Queue(), _Queue()
        self.admitted = Counter[bool]()  # by whether they are long

    @contextmanager
    def admitting(self, size: int) -> Iterator[None]:
        """A request is refused before any work, or not at all. Long ones cannot take the places of short ones."""
        is_long = size > SHORT_BYTES
        if self.admitted[is_long] >= self._max_queue:
            raise busy()
        self.admitted[is_long] += 1
        try:
            yield
        finally:
            self.admitted[is_long] -= 1

    async def rows(self, function: Function, rows: Sequence[Row]) -> list[Any]:
        """`function(rows)`, in batches that other requests' rows may share."""
        if len(rows) > MAX_SENTENCES:
            raise HTTPException(413, f"The request has over {MAX_SENTENCES:,} sentences. Send it in parts.")
        sizes = [ROW_BYTES + sum(map(len, row)) for row in rows]
        queue, results = self._queue_for(sum(sizes)), dict[int, Any]()
        for batch, size in _batches(sizes):
            found = await queue.run(_Job(function, [rows[index] for index in batch], size, self._on_batch))
            results.update(zip(batch, found, strict=True))
        return [results[index] for index in range(len(rows))]

    async def call(self, function: Callable[[], Result], size: int) -> Result:
        """Other work, on `size` bytes, that would hold up the event loop."""
        return (await self._queue_for(size).run(_Job(lambda _: [function()], [()], size, lambda _: None)))[0]

    def _queue_for(self, size: int) -> "_Queue":
        return self._long if size > SHORT_BYTES else self._short


def _batches(sizes: list[int]) -> Iterator[tuple[list[int], int]]:
    """Indexes, and their total size. Rows of similar length share a batch."""
    batch, total = list[int](), 0
    for index in sorted(range(len(sizes)), key=sizes.__getitem__):
        if batch and total + sizes[index] > BATCH_BYTES:
            yield batch, total
            batch, total = [], 0
        batch.append(index)
        total += sizes[index]
    if batch:
        yield batch, total


@dataclass(eq=False)
class _Job:
    function: Function
    rows: list[Row]
    size: int
    on_batch: Callable[[int], None]


class _Queue:
    """One thread, which runs the oldest job together with all others that fit its batch."""

    def __init__(self) -> None:
        self._waiting: dict[_Job, asyncio.Future[list[Any]]] = {}
        self._thread = ThreadPoolExecutor(1)
        self._worker: asyncio.Task[None] | None = None
        self._pause = 0.0

    async def run(self, job: _Job) -> list[Any]:
        future = self._waiting[job] = asyncio.get_running_loop().create_future()
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        try:
            return await future
        finally:
            del self._waiting[job]

    async def _work(self) -> None:
        while self._waiting:
            await asyncio.sleep(self._pause)  # so that clients who were just answered can join the next batch
            batch, size, start = list[_Job](), 0, time.monotonic()
            for job, future in self._waiting.items():
                fits = not batch or (job.function is batch[0].function and size + job.size <= BATCH_BYTES)
                if fits and not future.done():
                    batch.append(job)
                    size += job.size
            await self._answer(batch)
            self._pause = min((time.monotonic() - start) / 50, 0.05)

    async def _answer(self, batch: list[_Job]) -> None:
        futures = {job: self._waiting[job] for job in batch if job in self._waiting}
        if not (batch := list(futures)):
            return
        rows = [row for job in batch for row in job.rows]
        batch[0].on_batch(len(rows))
        try:
            results = iter(await asyncio.wrap_future(self._thread.submit(batch[0].function, rows)))
        except Exception as error:
            if len(batch) > 1:  # only the job that is at fault should fail
                for job in batch:
                    await self._answer([job])
            elif not futures[batch[0]].done():
                futures[batch[0]].set_exception(error)
            return
        for job, future in futures.items():
            job_results = [next(results) for _ in job.rows]
            if not future.done():
                future.set_result(job_results)

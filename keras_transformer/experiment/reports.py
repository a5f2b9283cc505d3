"""What a run shows and writes as it goes: progress, `log.csv` and TensorBoard events."""

import csv
import io
import logging
import time
from collections import deque
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

import tensorflow as tf
from tqdm import tqdm

from keras_transformer.support.files import write_bytes
from keras_transformer.support.progress import is_watched, progress_bar

logger = logging.getLogger(__name__)

COLUMNS = (
    *("step", "epoch", "learning_rate", "loss", "accuracy", "perplexity"),
    *("val_loss", "val_accuracy", "val_perplexity", "val_bleu", "val_chrf", "val_exact_match"),
)
LINE_SECONDS = 30
RECENT_BATCHES = 100  # that give the speed. A run's first ones are slow, as each new shape is compiled


class Progress:
    """A bar in a terminal or a notebook, and a line now and then in a log file."""

    def __init__(self, batches: int, total: int, tokens_per_batch: float) -> None:
        self.total, self.tokens_per_batch = total, tokens_per_batch
        self.bar = progress_bar(initial=batches, total=total, bar_format="{percentage:3.0f}%|{bar}| {desc}")
        self.recent_ends: deque[float] = deque(maxlen=RECENT_BATCHES + 1)
        self.next_line = 0.0

    def update(self, batches: int, where: str) -> None:
        now = time.monotonic()
        self.recent_ends.append(now)
        if len(self.recent_ends) == 1:
            self.next_line = now + 2
            return
        speed = (len(self.recent_ends) - 1) / max(now - self.recent_ends[0], 1e-9)  # batches a second
        left = tqdm.format_interval((self.total - batches) / speed)
        text = f"{where}, {speed * self.tokens_per_batch:,.0f} tokens/s, {left} left"
        self.bar.set_description_str(text, refresh=False)
        self.bar.update(batches - self.bar.n)
        if not is_watched() and (now >= self.next_line or batches == self.total):
            self.next_line = now + LINE_SECONDS
            logger.info(text)


class Logs:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.events = tf.summary.create_file_writer(str(folder / "tensorboard"))

    def write(self, rows: Sequence[Mapping[str, float]]) -> None:
        """The table is rewritten whole, so that steps taken again after a crash appear once."""
        text = io.StringIO()
        columns = dict.fromkeys(chain(COLUMNS, *rows))  # several validation sets have one each
        writer = csv.DictWriter(text, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows({name: f"{value:.8g}" for name, value in row.items()} for row in rows)
        write_bytes(self.folder / "log.csv", text.getvalue().encode())

        # A raw summary needs no TensorBoard package, which TensorFlow does not bring.
        values = [{"tag": name, "simple_value": value} for name, value in rows[-1].items() if name != "step"]
        with self.events.as_default():
            tf.summary.experimental.write_raw_pb(
                tf.compat.v1.Summary(value=values).SerializeToString(), int(rows[-1]["step"])
            )
        self.events.flush()

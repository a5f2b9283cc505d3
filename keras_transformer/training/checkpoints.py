"""A folder of checkpoints. Each is one `.npz` file: arrays named `group/index`, and JSON under `state`."""

import fcntl
import json
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from keras_transformer.errors import InputError
from keras_transformer.files import PathLike, atomic_write

FORMAT_VERSION = 1
_NAME = re.compile(r"step-(\d+)(-interrupted)?\.npz")


class Checkpoints:
    def __init__(self, folder: PathLike, keep: int = 2) -> None:
        self.folder, self.keep = Path(folder), keep
        self._locked = False

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes out. The system frees the lock when this one dies."""
        if self._locked:
            yield
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / ".lock").open("w") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(
                    f"Another process is training in {self.folder}. Stop it, or use another folder."
                ) from None
            self._locked = True
            try:
                yield
            finally:
                self._locked = False

    def paths(self) -> list[Path]:
        """Oldest first."""
        found = [(int(match[1]), path) for path in self.folder.glob("*") if (match := _NAME.fullmatch(path.name))]
        return [path for _, path in sorted(found)]

    def scheduled(self) -> list[Path]:
        """Those that a run left alone would have written too."""
        return [path for path in self.paths() if "interrupted" not in path.name]

    def save(self, step: int, groups: Mapping[str, Sequence[Any]], state: Mapping[str, Any], scheduled: bool) -> None:
        arrays = {f"{name}/{index}": array for name, group in groups.items() for index, array in enumerate(group)}
        path = self.folder / f"step-{step:08}{'' if scheduled else '-interrupted'}.npz"
        with atomic_write(path) as file:
            np.savez(file, state=json.dumps({"format_version": FORMAT_VERSION, **state}), **arrays)
        for old in set(self.paths()) - {path, *self.scheduled()[-self.keep :]}:
            old.unlink()

    def latest_state(self) -> dict[str, Any] | None:
        if not (paths := self.paths()):
            return None
        with _opened(paths[-1]) as arrays:
            state = json.loads(str(arrays["state"]))
        if state["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{paths[-1]} has the newer format {state['format_version']}. Upgrade keras-transformer-nmt."
            )
        return state

    def read(self, path: Path, group: str) -> list[np.ndarray]:
        with _opened(path) as arrays:
            return [arrays[f"{group}/{index}"] for index in range(sum(name.startswith(f"{group}/") for name in arrays))]

    def average_weights(self, count: int) -> list[np.ndarray]:
        """The mean of the model's weights in the last `count` scheduled checkpoints (section 6.1)."""
        paths = self.scheduled()[-count:]
        sums = [weight.astype(np.float64) for weight in self.read(paths[0], "weights")]
        for path in paths[1:]:
            for total, weight in zip(sums, self.read(path, "weights"), strict=True):
                total += weight
        return [total / len(paths) for total in sums]


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            yield arrays
    except (zipfile.BadZipFile, ValueError, KeyError, EOFError):
        raise InputError(f"{path} is damaged. Delete it to go on from the checkpoint before.") from None

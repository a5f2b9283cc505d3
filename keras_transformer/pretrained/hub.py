"""A published model's files, from Hugging Face or a folder. They are only ever read as data."""

import glob
import json
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (teaches NumPy bfloat16)
import numpy as np
import safetensors

from keras_transformer.storage.translator_folder import MANIFEST
from keras_transformer.support.errors import InputError
from keras_transformer.support.files import NO_ROOM, PathLike, local_path

FIRST_FILES = (MANIFEST, "config.json")  # of one of our translators, and of a model for transformers
SMALL_FILES = ["*.json", "*.model", "*.spm", "merges.txt", "README.md", "tokenization_*.py"]  # the last is never run
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")  # or the shards that an index of that name lists


class Repository:
    """The small files are fetched at once, and the weights only when they are asked for."""

    def __init__(self, name_or_folder: PathLike, revision: str | None) -> None:
        path = local_path(name_or_folder)
        self.is_local, self.name, self.revision = path.is_dir(), str(name_or_folder), revision
        if self.is_local and revision:
            raise InputError(f"{path} is a folder, so it has no revisions. Leave the revision out.")
        self.folder, self._remote_files = path, list[str]()
        if not self.is_local:
            with self._downloading():
                self._find_snapshot()
            self.download(SMALL_FILES)

    def has(self, name: str) -> bool:
        return (self.folder / name).is_file()

    def read(self, name: str) -> bytes:
        if not self.has(name):
            raise InputError(f"{self.name} has no {name}. Give a model and its tokenizer as transformers saves them.")
        return (self.folder / name).read_bytes()

    def json(self, name: str, *, optional: bool = False) -> dict[str, Any]:
        content = b"{}" if optional and not self.has(name) else self.read(name)
        try:
            return dict(json.loads(content))
        except (ValueError, TypeError) as error:
            raise InputError(f"{name} of {self.name} is damaged ({error}). Fetch it again.") from None

    def generation(self) -> dict[str, Any]:
        """The settings of transformers' `generate`, which older models keep in their config."""
        return self.json("generation_config.json", optional=True) or self.json("config.json")

    def card(self) -> dict[str, Any]:
        """The model card's metadata, or none if it has none that can be read."""
        import yaml
        from huggingface_hub import metadata_load

        try:
            return metadata_load(self.folder / "README.md") or {}
        except (OSError, ValueError, yaml.YAMLError):
            return {}

    def tensors(self) -> dict[str, Callable[[], np.ndarray]]:
        """For each weight, a function that reads it in float32."""
        for name in WEIGHT_FILES:
            is_pickled, shards = name.endswith(".bin"), self._shards(name)
            if not any(map(self._offers, shards)):
                continue
            if missing := [shard for shard in shards if not self._offers(shard)]:
                raise InputError(f"{self.name} lacks {missing[0]}, which its index lists. Fetch it again.")
            if is_pickled:
                _torch()  # before a long download
            self.download([glob.escape(shard) for shard in shards])
            open_shard = _open_pickled if is_pickled else _open_safetensors
            return {key: read for shard in shards for key, read in open_shard(self.folder / shard).items()}
        raise InputError(f"{self.name} has neither {' nor '.join(WEIGHT_FILES)}. Save it with transformers.")

    def download(self, patterns: list[str]) -> None:
        from huggingface_hub import hf_hub_download

        with self._downloading():
            for name in self._remote_files:
                if any(fnmatch(name, pattern) for pattern in patterns):
                    hf_hub_download(self.name, name, revision=self.revision)

    def _offers(self, name: str) -> bool:
        return self.has(name) or name in self._remote_files

    def _shards(self, name: str) -> list[str]:
        """Only these are downloaded. A repository may hold the same weights again, in another precision."""
        if self._offers(name):
            return [name]
        index = self.json(f"{name}.index.json", optional=True).get("weight_map", {})
        return sorted({Path(shard).name for shard in index.values()})

    def _find_snapshot(self) -> None:
        """The first file that is fetched fixes the commit, as in transformers. Some mirrors list another one."""
        from huggingface_hub import errors, hf_hub_download, model_info, try_to_load_from_cache

        try:
            listed = model_info(self.name, revision=self.revision).siblings
        except (errors.HFValidationError, errors.RepositoryNotFoundError, errors.RevisionNotFoundError):
            raise
        except Exception:  # with no network, the cache may have it
            cached = (try_to_load_from_cache(self.name, name, revision=self.revision) for name in FIRST_FILES)
            if not (path := next((each for each in cached if isinstance(each, str)), None)):
                raise
        else:
            self._remote_files = [file.rfilename for file in listed if "/" not in file.rfilename]
            if not (first := next((name for name in FIRST_FILES if name in self._remote_files), None)):
                raise InputError(f"{self.name} has neither {' nor '.join(FIRST_FILES)}, so it is no model to import.")
            path = hf_hub_download(self.name, first, revision=self.revision)
        self.folder = Path(path).parent
        self.revision = self.folder.name

    @contextmanager
    def _downloading(self) -> Iterator[None]:
        from huggingface_hub import errors

        try:
            yield
            return
        except errors.HFValidationError:
            problem = "is neither a folder nor a Hugging Face name such as google-t5/t5-small"
        except errors.RevisionNotFoundError:
            problem = f"has no revision {self.revision!r} on Hugging Face. Check it"
        except errors.RepositoryNotFoundError:
            problem = "is no folder, and Hugging Face has no such model that you may read. Check the name, or log in"
        except Exception as error:  # each of its HTTP clients has errors of its own, for proxies too
            if isinstance(error, InputError) or getattr(error, "errno", None) in NO_ROOM:
                raise
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            problem = (
                f"is not in the cache, and cannot be downloaded ({cause:.150}). Check the network and HF_HUB_OFFLINE, "
                "or give a folder that holds it"
            )
        raise InputError(f"{self.name} {problem}.")


def _open_safetensors(path: Path) -> dict[str, Callable[[], np.ndarray]]:
    def read(name: str) -> np.ndarray:
        with safetensors.safe_open(path, "numpy") as file:  # afresh, so that pages which were read leave the memory
            return file.get_tensor(name).astype(np.float32, copy=False)

    try:
        with safetensors.safe_open(path, "numpy") as file:
            return {name: partial(read, name) for name in file.keys()}  # noqa: SIM118 (it is no mapping)
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged ({error}). Fetch it again, with Git LFS if you cloned it.") from None


def _torch() -> Any:
    try:
        import torch
    except ImportError:
        raise InputError("The model has no safetensors, so PyTorch must read it. Run: pip install torch") from None
    return torch


def _open_pickled(path: Path) -> dict[str, Callable[[], np.ndarray]]:
    torch = _torch()
    try:
        tensors = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
        return {name: partial(lambda each: each.float().numpy(), tensor.detach()) for name, tensor in tensors.items()}
    except Exception as error:  # a pickle can fail in any way
        raise InputError(
            f"{path} is damaged, or holds more than weights ({type(error).__name__}). Fetch it again."
        ) from None

"""Data sets by name: `multi30k:en-de` and `tfds:NAME`."""

import hashlib
import logging
import os
import urllib.request
from http.client import HTTPException
from pathlib import Path

from keras_transformer.data.corpus.corpus import Corpus
from keras_transformer.support.errors import InputError
from keras_transformer.support.files import local_path, write_bytes
from keras_transformer.support.options import check_names

logger = logging.getLogger(__name__)

MULTI30K_URL = (
    "https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw"
)
MULTI30K_SPLITS = {"train": "train", "validation": "val", "test": "test_2016_flickr"}
MULTI30K_SHA256 = {
    "test_2016_flickr.de.gz": "9204244e408ccb38d2a55cfcd344df15005fc42a07a6e55ca6c52b6ababb8cc8",
    "test_2016_flickr.en.gz": "611d361c6334bc7246101d48097c13cf5c4413c5befc793cc629934359d532d9",
    "test_2016_flickr.fr.gz": "6d326e188d259fb1d04ac19eae3af956559b3a0b93d7635e56c90987c40c8b90",
    "train.de.gz": "726e39b2fa9eb9ffb6dc763fb35a179f80fae06ffc5d28b6ace5faa883de28a6",
    "train.en.gz": "d79cfa999dd4c51d2cb42499b6796d5a882c3a8a961923c25a898c90f8bbd56f",
    "train.fr.gz": "622e75069e9f4c577425c4f277116ce66e63a2401c0a2312d90073cb12379a3c",
    "val.de.gz": "f0cba2f995189cf5770f29a8a9a537a3ad3f51657ad873405082ff6863a5e75a",
    "val.en.gz": "14f7d25ddd868909a9213e361768460edcacdd6ab9d1e77b92560dc10c10dc28",
    "val.fr.gz": "ca3106f1a72390591d25f6c45cb4cd39dec4cd3f123e099748a3ce5256c160e9",
}


def named_corpus(name: str, split: str, data_dir: str | None = None) -> Corpus:
    """The split "train", "validation" or "test" of "multi30k:en-de", "tfds:NAME" or "tfds:NAME:reverse".

    It is downloaded and cached, unless `data_dir` names a folder that has it.
    """
    kind, _, rest = name.partition(":")
    if kind == "tfds" and rest:
        rest, reverse = rest.removesuffix(":reverse"), rest.endswith(":reverse")
        return Corpus.from_tfds(rest, split=split, data_dir=data_dir, reverse=reverse)
    languages = rest.split("-")
    if kind != "multi30k" or len(languages) != 2 or len(set(languages) & {"en", "de", "fr"}) != 2:
        raise InputError(f"The data set {name!r} is not known. Give multi30k:en-de (with en, de or fr), or tfds:NAME.")
    check_names([split], MULTI30K_SPLITS, "Multi30k's splits")
    names = [f"{MULTI30K_SPLITS[split]}.{language}.gz" for language in languages]
    source, target = (_downloaded(name) if data_dir is None else _local(local_path(data_dir), name) for name in names)
    return Corpus.from_files(source, target)


def _local(folder: Path, name: str) -> Path:
    for path in (folder / name, folder / name.removesuffix(".gz")):
        if path.is_file():
            return path
    raise InputError(f"{folder} has no {name}. Name a folder that has it, or leave out --data-dir to download it.")


def _downloaded(name: str) -> Path:
    path = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "keras_transformer", "multi30k", name)
    if path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == MULTI30K_SHA256[name]:
        return path
    url, remedy = f"{MULTI30K_URL}/{name}", "Try again, or name a folder that has the files with --data-dir."
    logger.info(f"Downloading {name} of Multi30k (Elliott et al. 2016), which is for research and teaching.")
    try:
        with urllib.request.urlopen(url, timeout=30) as response:
            content = response.read()
    except (OSError, HTTPException) as error:
        raise InputError(f"Cannot download {url} ({error}). {remedy}") from None
    if hashlib.sha256(content).hexdigest() != MULTI30K_SHA256[name]:
        raise InputError(f"The download of {url} has the wrong checksum. {remedy}")
    path.parent.mkdir(parents=True, exist_ok=True)
    write_bytes(path, content)
    return path

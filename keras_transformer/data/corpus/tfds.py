"""Translation sets of tensorflow-datasets."""

import sys
from collections.abc import Iterator
from contextlib import redirect_stdout

from keras_transformer.data.corpus.direction import Direction, Opened
from keras_transformer.support.errors import InputError, MissingSplitError
from keras_transformer.support.files import PathLike
from keras_transformer.support.languages import language_of


def open_tfds(name: str, split: str, data_dir: PathLike | None, reverse: bool) -> Opened:
    """Prepares the set."""
    import requests
    import tensorflow_datasets as tfds  # slow to import, and most runs do not need it
    from tensorflow_datasets.core.download import download_manager, extractor

    try:
        builder = tfds.builder(name, data_dir=data_dir)
    except (tfds.core.DatasetNotFoundError, ValueError) as error:
        raise InputError(
            f"tensorflow-datasets has no set {name!r} ({str(error).splitlines()[0][:200]}) "
            "Give a name such as ted_hrlr_translate/pt_to_en."
        ) from None
    if not isinstance(builder.info.features, tfds.features.Translation) or not builder.info.supervised_keys:
        raise InputError(f"{name} is not a set of sentence pairs. Give one such as ted_hrlr_translate/pt_to_en.")
    try:
        with redirect_stdout(sys.stderr):  # standard output is for results
            builder.download_and_prepare()
    except (requests.RequestException, tfds.download.DownloadError) as error:
        raise InputError(
            f"Cannot download {name} ({type(error).__name__}). Check the network, or name a folder "
            "where it is already prepared with --data-dir."
        ) from None
    except (download_manager.NonMatchingChecksumError, extractor.ExtractError):
        raise InputError(
            f"A download of {name} is damaged or has changed at its source: its checksum or its archive is wrong. "
            "Delete it from the downloads folder and try again, or upgrade tensorflow-datasets."
        ) from None
    except AssertionError as error:  # its way to say that files are missing
        if not builder.MANUAL_DOWNLOAD_INSTRUCTIONS:
            raise
        raise InputError(f"{name} must be downloaded by hand. {' '.join(str(error).split()):.600}") from None
    try:
        dataset = builder.as_dataset(split=split, as_supervised=True, shuffle_files=False)
    except ValueError:
        raise MissingSplitError(
            f"{name} has no split {split!r}. Choose from {', '.join(builder.info.splits)}."
        ) from None

    def read() -> Iterator[tuple[str, str]]:
        for sides in dataset.batch(1024).as_numpy_iterator():
            for source, target in zip(*(sides[::-1] if reverse else sides), strict=True):
                yield source.decode(), target.decode()

    source, target = builder.info.supervised_keys[:: -1 if reverse else 1]
    languages = language_of(source, surely=True), language_of(target, surely=True)
    # WMT's sets serve both ways under one name, such as "de-en". A name such as "pt_to_en" states a direction.
    guessed = not reverse and "_to_" not in builder.info.full_name and source < target
    reason = "reversed as asked" if reverse else "in the set's own order"
    return Direction(source, target, reason, languages, guessed), read

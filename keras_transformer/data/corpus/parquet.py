"""Two columns of a Parquet file, a batch of rows at a time."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from keras_transformer.data.corpus.columns import Choice
from keras_transformer.data.corpus.direction import Opened
from keras_transformer.data.corpus.records import find_keys, texts_at
from keras_transformer.support.errors import InputError
from keras_transformer.support.files import PathLike, local_path


def open_parquet(path: PathLike, choice: Choice, encoding: str) -> Opened:
    with _parquet_file(path) as file:
        direction, paths = find_keys(_outline(file.schema_arrow), str(path), choice, are_columns=True)

    def rows() -> Iterator[Any]:
        with _parquet_file(path) as file:
            columns = list({".".join(each) for each in paths})
            for batch in file.iter_batches(batch_size=4096, columns=columns, use_threads=False):
                yield from batch.to_pylist()

    return direction, lambda: texts_at(paths, enumerate(rows(), start=1), f"{path}, row")


@contextmanager
def _parquet_file(path: PathLike) -> Iterator[Any]:
    import pyarrow.parquet  # slow to import

    # Not `open_bytes`: pandas users name a file .parquet.gz for the compression inside it. And without a buffer size
    # a row group is read whole, though a file may be one group.
    try:
        with pyarrow.parquet.ParquetFile(local_path(path), buffer_size=2**20, pre_buffer=False) as file:
            yield file
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        if isinstance(error, OSError) and error.errno:
            raise InputError(f"Cannot read {path}: {os.strerror(error.errno)}. Check the path.") from None
        raise InputError(f"{path} is not a whole Parquet file ({error!s:.100}). Fetch or save it again.") from None


def _outline(fields: Any) -> dict[str, Any]:
    """A record with every key of the schema, as a row with a null struct would not have."""
    import pyarrow

    return {field.name: _outline(field.type) if pyarrow.types.is_struct(field.type) else None for field in fields}

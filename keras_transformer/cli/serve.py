import dataclasses
from pathlib import Path
from typing import Any

import click

from keras_transformer.cli.flags import PATH, Command, decoding_flags, engine_flag, flags, given, translator_folders
from keras_transformer.server.options import KEY_VARIABLE, ServerOptions
from keras_transformer.support.errors import InputError
from keras_transformer.support.options import field_names


@click.command("serve", cls=Command)
@translator_folders
@flags(dataclasses.fields(ServerOptions))
@click.option("--api-key-file", type=PATH, help=f"A file with the key that clients must send. Or set {KEY_VARIABLE}.")
@engine_flag
@decoding_flags(without=["alignment", "sample", "temperature", "top_k", "top_p", "seed", "mbr"])
def command(folders: tuple[Path, ...], api_key_file: Path | None, **values: Any) -> None:
    """Answer over HTTP: TensorFlow Serving's REST interface, LibreTranslate's, and a page.

    Each DIR is a translator, a speech model or an exported SavedModel, and is named by its folder.
    """
    try:
        from keras_transformer.server import access, loading, running
    except ImportError as error:
        remedy = 'In the checkout: pip install ".[server]"'
        raise InputError(f"serve needs the extra `server`, as {error.name} is missing. {remedy}") from None

    options = ServerOptions(**given({name: values.pop(name) for name in field_names(ServerOptions)}))
    running.serve(lambda: loading.open_models(folders, **given(values)), options, access.read_key(api_key_file))

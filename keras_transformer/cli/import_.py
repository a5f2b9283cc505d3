import os
from pathlib import Path
from typing import Any

import click

import keras_transformer as kt
from keras_transformer.cli.flags import PATH, Command, decoding_flags, given
from keras_transformer.support.files import draft_folder, require_empty


@click.command("import", cls=Command)
@click.argument("name", metavar="NAME_OR_FOLDER")
@click.argument("out", type=PATH)
@click.option("--source-language", help="A code such as en. A model of one direction needs neither language.")
@click.option("--target-language", help="A code such as de.")
@click.option("--prefix", help="For T5, the words to put before each text, in place of its own for the languages.")
@click.option("--revision", help="A branch, tag or commit on Hugging Face.")
@decoding_flags()
def command(name: str, out: Path, **options: Any) -> None:
    """Make a folder OUT of a published model, such as T5, BART, OPUS-MT, NLLB or Whisper, and print its path."""
    from keras_transformer.pretrained.hub import Repository

    require_empty(out)
    kind = Repository(name, options["revision"]).json("config.json", optional=True).get("model_type")
    imported = (kt.Transcriber if kind == "whisper" else kt.Translator).from_pretrained(name, **given(options))
    with draft_folder(out.resolve().parent) as draft:
        imported.save(draft)
        draft.rename(out.resolve())
    click.echo(os.fsencode(out))

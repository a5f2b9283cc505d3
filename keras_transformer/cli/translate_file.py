import dataclasses
from pathlib import Path
from typing import Any

import click

from keras_transformer.cli.flags import (
    PATH,
    Command,
    decoding_flags,
    engine_flag,
    flags,
    load_translator,
    translator_folders,
)
from keras_transformer.data.corpus.options import CorpusOptions


@click.command("translate-file", cls=Command)
@translator_folders
@click.argument("source", metavar="IN", type=PATH)
@click.argument("destination", metavar="OUT", type=PATH)
@click.option("--target-language", help="A code such as de-CH, if the translator does not know its own, or its region.")
@click.option("--overwrite", is_flag=True, help="Replace OUT. Otherwise PO, XLIFF and JSON are only filled in.")
@flags(field for field in dataclasses.fields(CorpusOptions) if field.name == "encoding")
@engine_flag
@decoding_flags(without=["n_best", "alignment", "protect"])
def command(
    folders: tuple[Path, ...],
    source: Path,
    destination: Path,
    target_language: str | None,
    overwrite: bool,
    encoding: str | None,
    **options: Any,
) -> None:
    """Translate a document, and change nothing but its text. The endings give the format.

    Plain text, Markdown, HTML, SRT, WebVTT, PO, XLIFF and JSON.
    """
    from keras_transformer.documents.translate_file import check_paths  # its parsers would slow --help

    check_paths(source, destination, overwrite=overwrite)
    translator = load_translator(folders, options)
    translator.translate_file(
        source, destination, target_language=target_language, encoding=encoding or "utf-8", overwrite=overwrite
    )

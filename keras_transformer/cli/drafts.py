import dataclasses
from pathlib import Path
from typing import Any

import click

from keras_transformer.cli.flags import PATH, Command, decoding_flags, flags, load_translator
from keras_transformer.data.corpus.options import CorpusOptions
from keras_transformer.support.lines import clean, read_lines


@click.command("drafts", cls=Command)
@click.argument("folder", metavar="DIR", type=PATH)
@click.option("--source", type=PATH, required=True, help="Sentences like those that it will translate, one a line.")
@flags(field for field in dataclasses.fields(CorpusOptions) if field.name == "encoding")
@click.option("--epochs", type=click.IntRange(1), default=8, show_default=True, help="Passes over the translations.")
@click.option(
    "--max-lines", type=click.IntRange(1), default=30_000, show_default=True, help="Their vectors are held in memory."
)
@decoding_flags(only=["tag"])
def command(folder: Path, source: Path, encoding: str | None, epochs: int, max_lines: int, **options: Any) -> None:
    """Train a drafter, which can make greedy decoding of one sentence faster, and save it in DIR."""
    from keras_transformer.storage.translator_folder import add_speed_up, check_finished
    from keras_transformer.translation.drafts.training import train_drafts

    check_finished(folder)
    lines = map(clean, read_lines(source, encoding or "utf-8"))
    trained = train_drafts(load_translator((folder,), options), lines, epochs=epochs, max_lines=max_lines)
    add_speed_up(folder, "drafts", trained.arrays)
    click.echo(f"{trained.tokens_per_pass:.2f} tokens for each decoder pass, on {trained.held_out} held-out lines.")

import dataclasses
import json
import re
from pathlib import Path
from typing import Any

import click

from keras_transformer.cli.flags import PATH, decoding_flags, flags, given, load_translator, take_corpus_options
from keras_transformer.cli.process import load_tensorflow
from keras_transformer.cli.streaming import write_lines
from keras_transformer.data.cleaning.clean_corpus import CleaningOptions, checked_out_folder, clean_corpus
from keras_transformer.data.corpus.options import CorpusOptions
from keras_transformer.data.corpus.tables import is_table
from keras_transformer.support.errors import InputError
from keras_transformer.support.lines import read_lines
from keras_transformer.support.options import field_names


@click.command("clean")
@flags(dataclasses.fields(CorpusOptions))
@click.option("--out", type=PATH, required=True, help="The folder for source.txt, target.txt and rejected.tsv.")
@click.option(
    "--exclude",
    type=PATH,
    multiple=True,
    help="Validation or test text that must not be trained on: lines of either language, or a table. Repeatable.",
)
@click.option("--translator", "folder", type=PATH, help="A translator's folder, to reject what it scores lowest too.")
@flags(dataclasses.fields(CleaningOptions))
@decoding_flags(only=["tag", "batch_size"])
@click.option("--json", "as_json", is_flag=True, help="Write the counts as JSON.")
def command(out: Path, exclude: tuple[Path, ...], folder: Path | None, as_json: bool, **options: Any) -> None:
    """Filter a corpus, and count what is rejected for each reason."""
    inputs = take_corpus_options(options)
    chosen = given({name: options.pop(name) for name in field_names(CleaningOptions)})
    if given(options) and not folder:
        raise InputError("--tag and --batch-size are for a translator. Name one with --translator.")
    checked_out_folder(out)
    corpus = inputs.open("train", check=False)
    excluded = [text for path in exclude for text in _sentences(path, inputs)]
    if folder:
        load_tensorflow("clean")
        chosen["translator"] = load_translator((folder,), options)
    counts = clean_corpus(corpus, out, exclude=excluded, **chosen)
    write_lines([json.dumps(dataclasses.asdict(counts)) if as_json else str(counts)])


def _sentences(path: Path, inputs: CorpusOptions) -> list[str]:
    """A table is read with the columns that were chosen for the corpus."""
    if is_table(path):
        rows = dataclasses.replace(inputs, source=(), target=(), dataset=None, table=str(path)).open("test")
        texts = [text for pair in rows for text in pair]
    else:
        texts = [text for line in read_lines(path, inputs.encoding) for text in {line, *re.split(r"\t|\|\|\|", line)}]
    if not any(map(str.strip, texts)):
        raise InputError(f"There are no sentences in {path} to exclude. Check the file.")
    return texts

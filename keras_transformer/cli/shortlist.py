import dataclasses
import logging
from itertools import islice
from pathlib import Path
from typing import Any

import click

from keras_transformer.cli.flags import PATH, Command, decoding_flags, flags, load_translator, take_corpus_options
from keras_transformer.data.corpus.direction import warn_if_reversed
from keras_transformer.data.corpus.options import CorpusOptions
from keras_transformer.support.files import local_path
from keras_transformer.support.lines import clean, read_lines

logger = logging.getLogger(__name__)


@click.command("shortlist", cls=Command)
@click.argument("folder", metavar="DIR", type=PATH)
@flags(dataclasses.fields(CorpusOptions))
@click.option("--common", type=click.IntRange(0), help="How many pieces every list has. By default, enough for 99.9%.")
@click.option("--max-lines", type=click.IntRange(1), default=200_000, show_default=True, help="It reads no more.")
@decoding_flags(only=["tag"])
def command(folder: Path, common: int | None, max_lines: int, **options: Any) -> None:
    """Learn which pieces a sentence's translation may need, so that a search scores only those, and save it in DIR.

    With --source alone, it learns from the translator's own output.
    """
    from keras_transformer.storage.translator_folder import add_speed_up, check_finished
    from keras_transformer.translation.shortlist.learning import learn_shortlist

    check_finished(folder)
    inputs = take_corpus_options(options)
    translator = load_translator((folder,), options)
    if inputs.source and not (inputs.target or inputs.table or inputs.dataset):
        rows: Any = ((clean(line),) for path in inputs.source for line in read_lines(local_path(path), inputs.encoding))
    else:
        rows = inputs.open("train")
        warn_if_reversed(rows.languages, translator.languages)
    first = list(islice(rows, max_lines + 1))
    if len(first) > max_lines:
        logger.warning(f"It learns from the first {max_lines:,} lines only. --max-lines raises that.")
    learnt = learn_shortlist(translator, *list(zip(*first[:max_lines], strict=True)) or [()], common=common)
    add_speed_up(folder, "shortlist", learnt.arrays)
    click.echo(
        f"{len(learnt.arrays['common']):,} common pieces of {translator.target_tokenizer.vocab_size:,}, with those "
        f"that each source suggests, cover {learnt.coverage:.1%} of the held-out translations. "
        f"{learnt.served:.0%} of their sources get the list, and the others the whole vocabulary."
    )

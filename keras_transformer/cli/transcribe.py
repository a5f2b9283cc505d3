import logging
from collections import Counter
from pathlib import Path
from typing import Any

import click

import keras_transformer as kt
from keras_transformer.cli.flags import PATH, decoding_flags, engine_flag, given
from keras_transformer.cli.process import load_tensorflow
from keras_transformer.cli.streaming import write_lines
from keras_transformer.speech import OPTIONS
from keras_transformer.speech.transcripts import FORMATS
from keras_transformer.support.errors import InputError
from keras_transformer.support.files import write_bytes

logger = logging.getLogger(__name__)

language_flag = click.option("--language", help="For speech: a code such as en. By default it is detected.")


def speech_model(folders: tuple[Path, ...], engine: str | None = None) -> "kt.Transcriber | None":
    """For a command that takes translators too. TensorFlow has been loaded."""
    from keras_transformer.storage.translator_folder import holds_speech

    if not any(map(holds_speech, folders)):
        return None
    if len(folders) > 1:
        raise InputError("Speech models make no ensemble. Name one folder.")
    return kt.Transcriber.load(folders[0], **given({"engine": engine}))


@click.command("transcribe")
@click.argument("folder", metavar="DIR", type=PATH)
@click.argument("recordings", metavar="AUDIO...", nargs=-1, required=True, type=click.Path(readable=False))
@language_flag
@click.option("--format", type=click.Choice(FORMATS), default=FORMATS[0], show_default=True)
@click.option("--out-dir", type=PATH, help="Write a file for each recording there, in place of standard output.")
@click.option("--overwrite", is_flag=True, help="Replace files in --out-dir.")
@engine_flag
@decoding_flags(only=OPTIONS)
def command(
    folder: Path, recordings: tuple[str, ...], format: str, out_dir: Path | None, overwrite: bool, **options: Any
) -> int:
    """Write what is said in each recording: as one line, or as subtitles. A file that cannot be read is left blank."""
    if format != "txt" and len(recordings) > 1 and not out_dir:
        raise InputError("Each recording's subtitles need a file of their own. Name a folder with --out-dir.")
    paths = [out_dir / f"{Path(each).stem}.{format}" for each in recordings] if out_dir else []
    for path, count in Counter(paths).items():
        if count > 1:
            raise InputError(f"{count} recordings would be written to {path}. Rename one, or do them apart.")
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists. Give --overwrite, or another --out-dir.")
    if out_dir:
        out_dir.mkdir(parents=True, exist_ok=True)
    load_tensorflow("transcribe")
    errors: list[InputError] = []
    transcriber = kt.Transcriber.load(folder, **given({"engine": options.pop("engine")}))
    texts = transcriber.transcribe_each(recordings, format=format, on_error=errors.append, **given(options))
    status = 0
    for index, text in enumerate(texts):
        lines = [text] if format == "txt" else text.splitlines()
        if not out_dir:
            write_lines(lines)
        elif not errors:
            write_bytes(paths[index], "".join(f"{line}\n" for line in lines).encode())
        if errors:
            status = 1
            logger.error(f"Error: {' '.join(str(errors.pop()).splitlines())}")
    return status

"""A translator as a repository on Hugging Face.

It is saved anew, and its folder is never uploaded: a run's also holds paths, logs and samples of its text.
"""

import logging
import tempfile
from pathlib import Path

from keras_transformer.storage import translator_folder
from keras_transformer.storage.model_card import model_card
from keras_transformer.storage.translator_folder import Stored
from keras_transformer.support.errors import InputError

logger = logging.getLogger(__name__)

CARD = "README.md"
OUR_CARD = "<!-- push_to_hub writes this card again each time, unless you remove this line. -->"


def push_to_hub(stored: Stored, name: str, private: bool | None) -> str:
    from huggingface_hub import HfApi, errors

    api = HfApi()
    with tempfile.TemporaryDirectory() as scratch:
        translator_folder.save(folder := Path(scratch, "translator"), stored)
        try:
            url = api.create_repo(name, private=private is not False, exist_ok=True)
            name, found = url.repo_id, api.model_info(url.repo_id)
            if private is not None and private != found.private:
                raise InputError(
                    f"{name} exists, and is {'private' if found.private else 'public'}. Nothing was uploaded. "
                    "Change that in its settings on the hub, or leave private= out."
                )
            earlier = [file.rfilename for file in found.siblings or ()]
            card = Path(api.hf_hub_download(name, CARD, local_dir=scratch)).read_bytes() if CARD in earlier else None
            if card is None or OUR_CARD.encode() in card:
                (folder / CARD).write_text(_card(stored, name), "utf-8")
            replaced = [file for file in earlier if translator_folder.is_our_file(file)]
            api.upload_folder(repo_id=name, folder_path=folder, delete_patterns=replaced or None)
        except errors.HFValidationError:
            raise InputError(f"{name!r:.100} is no name for a repository. Give one such as me/en-de.") from None
        except InputError:
            raise
        except Exception as error:  # each of its HTTP clients has errors of its own
            cause = " ".join(str(error).split())
            raise InputError(
                f"{name} could not be uploaded ({cause:.300}). Check the network, and log in with `hf auth login`."
            ) from None
    logger.info(f"{url} is {'private' if found.private else 'public'}.")
    if stored.options.glossary or stored.options.keep:
        logger.warning("The translator's glossary and its terms to keep are part of it, so they were uploaded too.")
    return str(url)


def _card(stored: Stored, name: str) -> str:
    tag = f", tag={max(stored.tags)!r}" if stored.tags[1:] else ""
    code = f'translator = kt.Translator.from_pretrained("{name}")\ntranslator.translate(["Your text."]{tag})'
    use = f"```python\nimport keras_transformer as kt\n\n{code}\n```\n\n{OUR_CARD}"
    return model_card(stored.model.config, stored.origin, stored.languages, "keras-transformer-nmt", use)

"""The README.md that tells a hub and its visitors what a model is. It states nothing of the training text."""

import yaml

from keras_transformer.config import TransformerConfig
from keras_transformer.storage.origin import Origin
from keras_transformer.support.languages import Languages, language_of


def model_card(config: TransformerConfig, origin: Origin | None, languages: Languages, library: str, use: str) -> str:
    """`use` is Markdown that shows how to run the model in that library."""
    codes = [language_of(each or "", surely=True) for each in languages]
    licences = origin.licence.split(", ") if origin and origin.licence else []
    metadata = {
        "library_name": library,
        "pipeline_tag": "translation" if all(codes) else None,
        "language": list(dict.fromkeys(code.partition("-")[0] for code in codes if code)),
        "license": licences if licences[1:] else "".join(licences),
        "base_model": origin and origin.revision and origin.name,  # a local folder has no revision
    }
    task = f"translates from {codes[0]} to {codes[1]}" if all(codes) else "maps text to text"
    paragraphs = [
        f"---\n{yaml.safe_dump({name: value for name, value in metadata.items() if value})}---",
        f"This Transformer {task}. It has {config.encoder_layers} encoder layers and {config.decoder_layers} decoder "
        f"layers, {config.d_model} wide. It was saved with keras-transformer-nmt.",
        *([str(origin)] if origin else []),
        use,
    ]
    return "\n\n".join(paragraphs) + "\n"

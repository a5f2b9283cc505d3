"""The stages of a run, in order. Each takes what the earlier ones returned."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_transformer.data.corpus.corpus import Corpus
from keras_transformer.experiment import preparation, speech_plan
from keras_transformer.experiment.compiling import compiled_model
from keras_transformer.experiment.final_model import save_final_model
from keras_transformer.experiment.fitting import checked_callbacks, fit
from keras_transformer.experiment.folder import RunFolder
from keras_transformer.experiment.settings import Recipe
from keras_transformer.layers import DecoderLayer, EncoderLayer
from keras_transformer.speech.transcriber import Transcriber
from keras_transformer.support.files import PathLike, local_path
from keras_transformer.support.progress import showing_messages
from keras_transformer.training.strategies import is_chief, make_strategy
from keras_transformer.translation.translator import Translator


def train(
    *,
    config: PathLike | None = None,
    corpus: Corpus | None = None,
    valid_corpus: Corpus | None = None,
    encoder_layer: type[EncoderLayer] | None = None,
    decoder_layer: type[DecoderLayer] | None = None,
    decoding: dict[str, Any] | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    **settings: Any,
) -> Translator | Transcriber:
    """`keras-transformer train`: train a translator into the folder `out`, or go on from its last checkpoint.

    A `table` with the columns audio and text trains a [speech model](speech.md#training), and gives a `Transcriber`.

    Args:
        config: A TOML file of settings. The keywords override it.
        corpus: The training text, in place of the settings that name it.
        valid_corpus: The same for the validation text.
        encoder_layer: As in `Transformer`.
        decoder_layer: As in `Transformer`.
        decoding: Fields of `DecodingOptions` to save with the translator.
        callbacks: Keras callbacks. Their logs hold the validation scores, under the names in `log.csv`.
        settings: The [settings of `train`](#settings-of-train), and the fields of `TransformerConfig`. `mix` takes a
            list of dicts, which may hold `corpus` and `valid_corpus` too. `best_by` may be a function of the
            outputs and their references that gives a number, higher for better.
    """
    recipe = Recipe.read(None if config is None else local_path(config), settings, decoding)
    layers = {"encoder_layer": encoder_layer, "decoder_layer": decoder_layer}
    return run(recipe, corpus, valid_corpus, checked_callbacks(callbacks), **layers)


def run(
    recipe: Recipe,
    corpus: Corpus | None = None,
    valid_corpus: Corpus | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    **layers: Any,
) -> Translator | Transcriber:
    with showing_messages():
        strategy = make_strategy(recipe.settings.strategy)
        folder = RunFolder(recipe.settings, writes=is_chief(strategy))
        planner: Any = speech_plan if speech_plan.trains_on_clips(recipe.settings) else preparation
        inputs = planner.read_inputs(recipe, corpus, valid_corpus)  # the texts, and a translator to fine-tune
        with folder.claimed():
            plan = planner.make_plan(folder.continued(recipe), inputs, folder, strategy)  # tokenizer, batches, rate
            model = compiled_model(plan, layers, strategy)
            outcome = fit(model, plan, folder, callbacks)  # with checkpoints, logs and validation
            return save_final_model(model, plan, outcome, folder)  # the last, averaged or best weights

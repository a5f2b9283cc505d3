"""What `preparation.py` does for text, for a table of clips. The later stages are the same."""

import dataclasses
import logging
from collections import Counter
from functools import partial
from statistics import median_low
from typing import NamedTuple

import numpy as np

from keras_transformer.data.corpus.corpus import Corpus
from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.experiment import presets
from keras_transformer.experiment.folder import RunFolder
from keras_transformer.experiment.preparation import Inputs, Plan, Speech, batch_shapes, plan_for_batches
from keras_transformer.experiment.settings import SPEECH_SCORES, Recipe, Settings
from keras_transformer.experiment.texts import ValidationSet
from keras_transformer.speech import BINS, OPTIONS, RATE
from keras_transformer.speech.batches import ClipBatches, Example, decoded, digest_of
from keras_transformer.speech.clips import Clip, lists_clips, read_clips
from keras_transformer.speech.pauses import TICKS_A_SECOND
from keras_transformer.speech.transcriber import Transcriber, language_code
from keras_transformer.storage import translator_folder
from keras_transformer.storage.speech_setup import SpeechSetup
from keras_transformer.storage.translator_folder import Stored, holds_speech
from keras_transformer.support.errors import InputError
from keras_transformer.support.files import local_path
from keras_transformer.support.options import check_names
from keras_transformer.training.strategies import Strategy

logger = logging.getLogger(__name__)

ONLY_FOR_TEXT = (
    *("mix", "tag", "weight", "valid_source", "valid_target", "valid_tokenize", "tokenizer_from"),
    *("target_vocab_size", "truncate", "token_dropout", "xla"),
)
BATCH_CLIPS = 16  # of the usual length
NEW_MODEL_EPOCHS, NEW_MODEL_PIECES = 30, 1000


class ClipInputs(NamedTuple):
    clips: list[Clip]
    validation: list[Clip]
    parent: Stored | None


def trains_on_clips(settings: Settings) -> bool:
    return lists_clips(settings) or bool(settings.init_from and holds_speech(local_path(settings.init_from)))


def read_inputs(recipe: Recipe, *corpora: Corpus | None) -> ClipInputs:
    settings = recipe.settings
    unsuited = [name for name in ONLY_FOR_TEXT if getattr(settings, name)]
    if any(corpora):
        unsuited.append("corpus")
    if settings.init_from and settings.vocab_size:
        unsuited.append("vocab_size")
    if unsuited:
        raise InputError(f"{unsuited[0]} does not apply to this speech model. Leave it out.")
    check_names([settings.best_by or "wer"], [*SPEECH_SCORES, "exact_match", "loss", "custom"], "the scores of speech")
    clips = read_clips(settings.table, settings)
    validation = read_clips(settings.valid_table, settings) if settings.valid_table else []
    if settings.hold_out and not validation:
        if settings.hold_out >= len(clips):
            raise InputError(f"hold_out={settings.hold_out} leaves none of the {len(clips):,} clips. Lower it.")
        clips = [clips[at] for at in np.random.default_rng(settings.seed).permutation(len(clips))]
        validation, clips = clips[: settings.hold_out], clips[settings.hold_out :]
    parent = translator_folder.load(local_path(settings.init_from)) if settings.init_from else None
    return ClipInputs(clips, validation, parent)


def make_plan(recipe: Recipe, inputs: ClipInputs, folder: RunFolder, strategy: Strategy) -> Plan:
    parent, settings = inputs.parent, _with_defaults(recipe.settings)
    original = None if parent is None else Transcriber(parent)
    tokenizer = _tokenizer(inputs, settings, folder)

    def examples_of(clips: list[Clip], name: str) -> list[Example]:
        return decoded(_short_enough(clips, tokenizer, settings, parent), name) if clips else []

    examples = examples_of(inputs.clips, str(settings.table))
    valid = examples_of(inputs.validation, settings.valid_table or "the held-out")
    usual_window = median_low(each.window for each in examples)
    batch_tokens = settings.batch_tokens or BATCH_CLIPS * usual_window * TICKS_A_SECOND
    language = _language(settings.language, original, examples)
    settings = dataclasses.replace(settings, batch_tokens=batch_tokens, language=language)

    # It learns its texts without times, and answers noise with no text. So it loses the tokens for those two.
    inherited = SpeechSetup(**parent.speech or {}) if parent else SpeechSetup(windows=[])
    prompt = [*inherited.prompt, inherited.no_timestamps] if inherited.no_timestamps else inherited.prompt
    batches_of = partial(
        ClipBatches,
        tokenizer=tokenizer,
        prompt=[inherited.languages[str(language)], *prompt] if inherited.languages else prompt,
        bins=parent.model.input[0].shape[-1] if parent else BINS,
        batch_tokens=batch_tokens,
        row_multiple=batch_shapes(settings, folder, strategy, batch_tokens).row_multiple,
    )
    batches = batches_of(examples, seed=settings.seed)
    # Short clips teach nothing about longer sentences, which would be cut into scraps. The parent knows those.
    longer_windows = [seconds for seconds in inherited.windows if seconds > batches.windows[-1]]
    setup = SpeechSetup(windows=batches.windows + longer_windows, languages=inherited.languages, prompt=prompt)

    options = (parent.options if parent else DecodingOptions(beam_size=1)).with_changes(**recipe.decoding)
    recipe = dataclasses.replace(recipe, settings=settings, decoding={name: getattr(options, name) for name in OPTIONS})
    listed = Corpus(lambda: [(str(each.clip.path), each.clip.text) for each in valid], "the validation clips")
    sets = [ValidationSet("", "", listed, held_out=not settings.valid_table)] if valid else []
    fixed = {"validation text": digest_of(valid), "language": language}
    plan = plan_for_batches(recipe, Inputs([], parent), (tokenizer,) * 2, batches, sets, settings.max_length, fixed)
    return plan._replace(speech=Speech(setup, original, batches_of(valid, seed=None) if valid else None))


def _tokenizer(inputs: ClipInputs, settings: Settings, folder: RunFolder) -> Tokenizer:
    if inputs.parent:
        return inputs.parent.tokenizer
    if begun := folder.tokenizers():
        return begun[0]
    texts = [("", clip.text) for clip in inputs.clips]
    return Tokenizer.train(texts, vocab_size=settings.vocab_size or 0, side="target", seed=settings.seed)


def _with_defaults(settings: Settings) -> Settings:
    """Even the smallest Whisper is fine-tuned as a large model is."""
    if settings.init_from:
        return presets.with_preset(presets.fill(settings, preset="base", best_by="wer"))
    epochs = None if settings.steps else NEW_MODEL_EPOCHS
    return presets.with_preset(presets.fill(settings, best_by="wer", epochs=epochs, vocab_size=NEW_MODEL_PIECES))


def _short_enough(clips: list[Clip], tokenizer: Tokenizer, settings: Settings, parent: Stored | None) -> list[Clip]:
    most = settings.max_length
    if parent and parent.model.max_positions:
        most = min(most, parent.model.max_positions - 5)  # less the prompt and the end
    lengths = tokenizer.tokenize([clip.text for clip in clips]).row_lengths().numpy()
    if long := int((lengths > most).sum()):
        logger.warning(f"Left out {long:,} clips whose text has more than {most} pieces. See --max-length.")
    return [clip for clip, length in zip(clips, lengths, strict=True) if length <= most]


def _language(given: str | None, original: Transcriber | None, examples: list[Example]) -> str | None:
    """One short clip says little of its language, so the model is given several in a row."""
    if original is None or not original.languages:
        return given
    if known := given or original.language:
        return language_code(known, original.languages)
    sample = [examples[at].samples for at in np.random.default_rng(0).permutation(len(examples))[:50]]
    joined = np.concatenate([np.pad(samples, (0, RATE // 4)) for samples in sample])[: 28 * RATE]
    detected = Counter(each.language for each in original.segments(joined, timed=False) if each.text)
    if not detected:
        raise InputError("The model detects no language in the clips. Name it with --language.")
    language = detected.most_common(1)[0][0]
    logger.warning(f"The clips seem to be in the language {language!r}. If they are not, give --language.")
    return language

"""How likely a model finds its own outputs for text that it knows. The flag `unsure` is for those far below."""

from itertools import chain

import numpy as np

from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.experiment.preparation import Plan
from keras_transformer.experiment.validation import Validation, quick_translator
from keras_transformer.storage.translator_folder import Stored
from keras_transformer.translation.handling.checks import sureness

FEWEST, MOST = 20, 300  # sentences to judge by
SHARE_UNSURE = 0.07  # of greedy outputs. A beam finds likelier ones, of which far fewer are unsure
MARGIN_ON_TRAINING_TEXT = 1.4  # a model is surer of the very text that it learnt
HIGHEST = -0.2  # a model that is never in doubt must still be allowed some
BATCHES = 20


def with_unsure_below(stored: Stored, plan: Plan, validation: Validation | None) -> Stored:
    """`validation` holds the weights of `stored`. A value that the user chose stays."""
    inherited = plan.inputs.parent.options if plan.inputs.parent else DecodingOptions()
    if not stored.options.check or stored.options.unsure_below != inherited.unsure_below:
        return stored
    sources = validation.sources if validation else _trained_on(plan)
    if len(sources) < FEWEST:
        return stored
    translator = validation.translator if validation else quick_translator(stored)
    found = translator.candidates(sources[:: -(-len(sources) // MOST)], n_best=1, log_probs=False)
    means = [float(sureness(best.score, float(len(best.pieces)))) for best, *_ in found]
    threshold = np.quantile(means, SHARE_UNSURE) * (1 if validation else MARGIN_ON_TRAINING_TEXT)
    return stored._replace(options=stored.options.with_changes(unsure_below=round(min(float(threshold), HIGHEST), 2)))


def _trained_on(plan: Plan) -> list[str]:
    """A few sources from each of the first batches, as those of one batch are all of one length."""
    tokenizer, count = plan.tokenizers[0], min(BATCHES, plan.total_steps)
    batches = (plan.dataset.batches.at(index)[0][: MOST // BATCHES] for index in range(count))
    texts = (tokenizer.detokenize(ids[:, len(tokenizer.source_prefix) :]).numpy() for ids in batches)
    return [text.decode() for text in chain(*texts) if text]

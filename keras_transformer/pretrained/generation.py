"""The generation config of transformers, and our decoding options.

Its lengths count the decoder's start token and any forced first token. Ours count only what the model chooses.
"""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.pretrained.family import Text
from keras_transformer.support.special_ids import END

logger = logging.getLogger(__name__)

SAME_MEANING = {"num_beams": "beam_size", "no_repeat_ngram_size": "no_repeat_ngram"}
UNREAD = {"do_sample": False, "repetition_penalty": 1, "encoder_no_repeat_ngram_size": 0, "num_beam_groups": 1}
# Older configs list every default, though nobody chose it.
DEFAULTS = {"max_length": 20, "num_beams": 1, "no_repeat_ngram_size": 0, "length_penalty": 1, **UNREAD}
ANY_TASK = 256  # where no limit is published, an output may be this much longer than its source


def default_options(generation: Mapping[str, Any], text: Text, max_positions: int | None) -> DecodingOptions:
    chosen = {name: value for name, value in generation.items() if value not in (None, DEFAULTS.get(name))}
    if unread := [name for name in UNREAD if name in chosen]:
        logger.warning(f"The model's generation config sets {' and '.join(unread)}, which the import leaves out.")
    options = {ours: chosen[theirs] for theirs, ours in SAME_MEANING.items() if theirs in chosen}
    if "length_penalty" in chosen:
        # Above 1 the longest output ranks first. transformers stops before it finds that one, but our search does not.
        options["length_penalty"] = min(max(chosen["length_penalty"], 0), 1)
    if not text.translates:  # a translation's length follows its source's, and a near limit ends a search sooner
        options = {"beam_size": 1, **_lengths(chosen, text), **options}
    if max_positions:
        room = max_positions - len(text.source_prefix) - 1
        options["max_source_pieces"] = min(DecodingOptions.max_source_pieces, room)
    return DecodingOptions().with_changes(text_handling=text.translates, **options)


def generation_config(options: DecodingOptions, limit: int, target: Tokenizer, ids: Sequence[int]) -> dict[str, Any]:
    """The way back. `ids` are the published ones, by ours."""
    given = 1 + len(target.target_prefix)
    return {
        **{theirs: getattr(options, ours) or 0 for theirs, ours in SAME_MEANING.items()},
        **({"length_penalty": options.length_penalty} if options.beam_size > 1 else {}),
        **({"forced_bos_token_id": ids[target.target_prefix[0]]} if target.target_prefix else {}),
        "min_length": given + options.min_length,
        "max_length": given + limit,
        "suppress_tokens": sorted({ids[index] for index in target.unwritable_ids} - {ids[END]}),
    }


def _lengths(chosen: Mapping[str, Any], text: Text) -> dict[str, int]:
    forced = len(text.target_prefix)
    fewest = chosen.get("min_new_tokens", chosen.get("min_length", 0) - 1) - forced
    most = chosen.get("max_new_tokens", (text.max_length or chosen.get("max_length", 1)) - 1) - forced
    most -= "forced_eos_token_id" in chosen  # where transformers must write the end token, we just stop
    return {"min_length": max(fewest, 0), **({"max_length": most} if most > 0 else {"extra_length": ANY_TASK})}

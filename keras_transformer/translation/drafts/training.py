"""Training a translator's drafter on its own greedy output. The model stays as it is."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from keras_transformer.decoding.model_steps import after_prompt, layered_decoder
from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.support.errors import InputError
from keras_transformer.support.progress import counting_lines, progress_bar
from keras_transformer.support.special_ids import PAD, START
from keras_transformer.training.keras_private import has_current_muon
from keras_transformer.training.schedules import LinearSchedule
from keras_transformer.translation.drafts.drafter import Drafter, DrafterWeights, can_check_drafts
from keras_transformer.translation.graph import TextGraph
from keras_transformer.translation.translator import Translator

logger = logging.getLogger(__name__)

MOST_HELD_OUT, FEWEST_LINES = 200, 20
BATCH_PIECES = 1024  # of the sources
WORTHWHILE = 3  # tokens a pass, as one that checks a draft costs about that many plain steps
DEPTH = 6  # guesses in a row that it trains on
COMMON = 2000  # pieces that a draft chooses from
FIRST_SHARE = 0.4  # of the sentences in a batch are drafted from their start, as every search begins there


class Batch(NamedTuple):
    """What the model read, computed and wrote. Vectors are float16, to halve the memory."""

    source: Any  # [sentences, source length]
    encoded: Any  # [sentences, source length, d_model]
    ids: Any  # [sentences, 1 + length], from the last token that the decoder is given
    hidden: Any  # [sentences, 1 + length, d_model]: what each of those was chosen from, and zeros for the first


@dataclass(frozen=True)
class TrainedDrafts:
    arrays: dict[str, np.ndarray]
    held_out: int  # lines
    tokens_per_pass: float


def train_drafts(translator: Translator, lines: Iterable[str], *, epochs: int, max_lines: int) -> TrainedDrafts:
    """A tenth of the distinct lines, 200 at most, is held out to measure on."""
    if not can_check_drafts(translator.model):
        raise InputError("Drafts need a stock Transformer, as your own classes may not take several tokens in a step.")
    greedy = DecodingOptions(beam_size=1, batch_size=BATCH_PIECES, tag=translator.options.tag)
    graph = TextGraph(
        [translator.model], translator.tokenizer, translator.target_tokenizer, translator._with_tag(greedy)
    )
    generator = np.random.default_rng(0)
    texts = _usable(graph, lines, max_lines)
    texts = [texts[index] for index in generator.permutation(len(texts))]
    held_out = min(len(texts) // 10, MOST_HELD_OUT)
    batches = _watch(graph, texts[held_out:])
    table = tf.cast(graph.models[0].target_embedding.output_projection().table, tf.float32)
    counts = np.bincount(np.concatenate([batch.ids[:, 1:].ravel() for batch in batches]))
    common = np.argsort(-counts, kind="stable")[: min(COMMON, np.count_nonzero(counts))].astype("int32")
    arrays = {**_fit(batches, table, epochs, generator)._asdict(), "common": common}
    if (rate := tokens_per_pass(graph, arrays, texts[:held_out])) < WORTHWHILE:
        logger.warning(f"Under {WORTHWHILE} tokens a pass, drafts may be slower. Give more text, or use --no-drafts.")
    return TrainedDrafts(arrays, held_out, rate)


def tokens_per_pass(graph: TextGraph, arrays: dict[str, np.ndarray], texts: Sequence[str]) -> float:
    """The end token counts, and plain greedy decoding has 1."""
    model, drafter = graph.models[0], Drafter(arrays, graph.tokenizer, graph.target_tokenizer)

    def count(text: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        pieces, projection = graph.read(text, graph.tokenizer)[0], model.target_embedding.output_projection()
        source, limit = graph.frame(pieces), graph.limits(tf.size(pieces))
        passes = layered_decoder(model, source, projection)
        prompt = tf.constant([[START, *graph.target_tokenizer.target_prefix][:-1]], tf.int32)
        state = after_prompt(passes.step, passes.first_state, prompt)[1]
        decoded, taken = drafter.decode(passes._replace(first_state=state), projection, source, limit, 1)
        return decoded.lengths[0, 0], taken

    traced = tf.function(count, input_signature=[tf.TensorSpec([1], tf.string)], autograph=False)
    tokens, passes = np.sum([traced([text]) for text in texts], axis=0)
    return float(tokens / passes)


def _usable(graph: TextGraph, lines: Iterable[str], most: int) -> list[str]:
    remaining = iter(lines)
    texts = list(dict.fromkeys(islice(remaining, most)))
    if next(remaining, None) is not None:
        logger.warning(f"Only the first {most:,} lines are used. --max-lines raises that.")
    counts = {text: graph.tokenizer.count_pieces(text) for text in texts}
    if long := sum(count > graph.max_pieces for count in counts.values()):
        logger.warning(f"Left out, for having over {graph.max_pieces:,} pieces: {long:,} of the lines.")
    texts = [text for text in texts if 0 < counts[text] <= graph.max_pieces]
    if len(texts) < FEWEST_LINES:
        raise InputError(f"Drafts need {FEWEST_LINES} different sentences, but got {len(texts)}. Give some thousands.")
    return texts


def _watch(graph: TextGraph, texts: list[str]) -> list[Batch]:
    *_, start = START, *graph.target_tokenizer.target_prefix

    def watch(texts: tf.Tensor) -> Batch:
        source, decoded = graph.frame(graph.read(texts, graph.tokenizer)[0]), graph.translate(texts, 1).decoded
        written = decoded.ids[:, 0, : tf.reduce_max(decoded.lengths)]
        encoded = graph.models[0].forward_pass.encode(source, training=False)
        hidden = tf.pad(tf.cast(graph.hidden_states(encoded, written), tf.float16), [[0, 0], [1, 0], [0, 0]])
        ids = tf.pad(written, [[0, 0], [1, 0]], constant_values=start)
        return Batch(source, tf.cast(encoded, tf.float16), ids, hidden)

    traced = tf.function(watch, input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
    remaining, batches = sorted(texts, key=graph.tokenizer.count_pieces, reverse=True), []
    logger.info(f"Translating {len(texts):,} lines.")
    with counting_lines(len(texts)) as count:
        while remaining:
            size = max(1, BATCH_PIECES // graph.tokenizer.count_pieces(remaining[0]))
            batches.append(Batch(*(part.numpy() for part in traced(remaining[:size]))))
            count(len(batches[-1].ids))
            del remaining[:size]
    return batches


def _fit(batches: list[Batch], table: tf.Tensor, epochs: int, generator: np.random.Generator) -> DrafterWeights:
    """Least squares on the vectors, which drafts as well as a loss on the tokens does, and needs no output layer."""
    middle, d_model = batches[len(batches) // 2], table.shape[1]
    samples = middle.hidden, middle.encoded, tf.gather(table, middle.ids[middle.ids != PAD])
    hidden_size, encoded_size, token_size = (float(np.std(np.asarray(each, "float32"))) for each in samples)
    variables, steps = _new_variables(d_model, generator), epochs * len(batches)
    optimizer = _optimizer(steps)
    optimizer.build(variables)

    def scaled() -> DrafterWeights:
        """Models differ a thousandfold in the sizes of their vectors, and the variables should not."""
        plain = DrafterWeights(*map(tf.convert_to_tensor, variables))
        return plain._replace(
            from_hidden=plain.from_hidden / hidden_size,
            from_token=plain.from_token / token_size,
            to_keys=plain.to_keys / encoded_size,
            to_values=plain.to_values / encoded_size,
            to_hidden=plain.to_hidden * hidden_size,
        )

    def step(batch: Batch, starts: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            error = _error(scaled(), table, batch, starts) / hidden_size**2
        optimizer.apply(tape.gradient(error, variables), variables)
        return error

    ids, vectors = tf.TensorSpec([None, None], tf.int32), tf.TensorSpec([None, None, d_model], tf.float16)
    traced = tf.function(step, input_signature=[Batch(ids, vectors, ids, vectors), ids], autograph=False)
    with progress_bar(total=steps, unit=" steps") as bar:
        for epoch in range(1, epochs + 1):
            errors = []
            for index in generator.permutation(len(batches)):
                errors.append(float(traced(batches[index], _starts(batches[index].ids, generator))))
                bar.update()
            logger.info(f"Epoch {epoch} of {epochs}: error {np.mean(errors):.4f}.")
    return DrafterWeights(*(matrix.numpy() for matrix in scaled()))


def _new_variables(d_model: int, generator: np.random.Generator) -> list[keras.Variable]:
    width = 128 if d_model <= 256 else 256
    shapes = [(d_model, width)] * 4 + [(width, width)] * 3 + [(width, 4 * width), (4 * width, width), (width, d_model)]
    return [
        keras.Variable(generator.normal(0, (2 * shape[0]) ** -0.5, shape), dtype="float32", name=name)
        for name, shape in zip(DrafterWeights._fields, shapes, strict=True)
    ]


def _optimizer(steps: int) -> keras.Optimizer:
    kind, rate = (keras.optimizers.Muon, 0.01) if has_current_muon() else (keras.optimizers.Adam, 0.003)
    schedule = LinearSchedule(rate, warmup_steps=1 + steps // 50, total_steps=steps + 1)
    return kind(schedule, **({"momentum": 0.9, "weight_decay": 0.05} if has_current_muon() else {}))


def _starts(ids: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """`[sentences, drafts]`: where drafts begin. They are enough to cover a sentence about once."""
    lengths = np.count_nonzero(ids[:, 1:], axis=1)[:, None]
    starts = generator.integers(0, (lengths - 2).clip(1), (len(ids), 1 + int(lengths.mean()) // DEPTH), "int32")
    starts[generator.random(len(ids)) < FIRST_SHARE, 0] = 0
    return starts


def _error(weights: DrafterWeights, table: tf.Tensor, batch: Batch, starts: tf.Tensor) -> tf.Tensor:
    """The mean squared error of the guesses from each start, given the right tokens."""
    places = tf.minimum(starts[:, :, None] + tf.range(DEPTH + 1), tf.shape(batch.ids)[1])  # [sentences, drafts, depth]
    ids = tf.reshape(tf.gather(tf.pad(batch.ids, [[0, 0], [0, 1]]), places, batch_dims=1), [-1, DEPTH + 1])
    hidden = tf.gather(batch.hidden, tf.minimum(places, tf.shape(batch.ids)[1] - 1), batch_dims=1)
    first, *wanted = tf.unstack(tf.reshape(tf.cast(hidden, tf.float32), [-1, DEPTH + 1, table.shape[1]]), axis=1)
    memory = weights.read(tf.cast(batch.encoded, tf.float32))
    padding = tf.where(batch.source == PAD, -1e9, 0.0)[:, None, None]

    state, errors = tf.matmul(first, weights.from_hidden), []
    for depth in range(DEPTH):
        state = weights.advance(state, tf.gather(table, ids[:, depth]), memory, padding)
        errors.append(tf.reduce_mean(tf.square(tf.matmul(state, weights.to_hidden) - wanted[depth]), axis=1))
    real = tf.cast(ids[:, 1:] != PAD, tf.float32)
    return tf.reduce_sum(tf.stack(errors, axis=1) * real) / tf.reduce_sum(real)

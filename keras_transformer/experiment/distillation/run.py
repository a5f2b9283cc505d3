"""The stages of distilling, in order. Between its own are those of `train`, with the untrained student as parent."""

import dataclasses
import logging
from typing import Any

import tensorflow as tf

from keras_transformer.experiment import presets
from keras_transformer.experiment.compiling import compiled_model
from keras_transformer.experiment.distillation.evaluation import StudentEvaluation
from keras_transformer.experiment.distillation.settings import FIELDS, SIZES, Decoding
from keras_transformer.experiment.distillation.student import make_student, student_config, with_rate
from keras_transformer.experiment.distillation.text import naming_files, open_written, read_splits, write_translations
from keras_transformer.experiment.final_model import save_final_model
from keras_transformer.experiment.fitting import fit
from keras_transformer.experiment.folder import RunFolder
from keras_transformer.experiment.preparation import Inputs, make_plan
from keras_transformer.experiment.settings import Recipe
from keras_transformer.storage.translator_folder import Stored
from keras_transformer.support.errors import InputError
from keras_transformer.support.files import PathLike, write_bytes
from keras_transformer.support.options import check_names, field_names
from keras_transformer.support.progress import showing_messages
from keras_transformer.training.strategies import make_strategy
from keras_transformer.translation.translator import Translator

logger = logging.getLogger(__name__)

TABLE = "teacher-and-student.txt"


def distill(teacher: Translator | PathLike, **settings: Any) -> Translator:
    """`keras-transformer distill`: [train a faster student](distillation.md) into the folder `out`, or go on.

    It ends by logging a table of both models' BLEU, speed and size.

    Args:
        teacher: A translator, or its folder.
        settings: `source` and `out`, and any other flag of the command, such as `target` or `decoder_layers`.
    """
    with showing_messages():
        student, table = student_and_table(teacher, settings)
        logger.info(table)
    return student


def student_and_table(given: Translator | PathLike, flags: dict[str, Any]) -> tuple[Translator, str]:
    check_names(flags, [field.name for field in FIELDS], "the settings of distill")
    decoding = Decoding(**{name: flags.get(name) for name in field_names(Decoding)})
    flags = {name: value for name, value in flags.items() if name not in field_names(Decoding)}
    recipe = Recipe.read(None, {**flags, "init_from": "the teacher"})
    strategy = make_strategy(recipe.settings.strategy)
    if isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
        raise InputError("distill runs on one machine. Unset TF_CONFIG, or choose another --strategy.")
    folder = RunFolder(recipe.settings, writes=True)
    teacher = _teacher(given, recipe.settings.tag, decoding)
    training, validation = read_splits(recipe.settings, teacher)
    start = _untrained_student(teacher, recipe, decoding.beam_size)

    with folder.claimed():
        _check_folder(folder)
        settings = naming_files(recipe.settings, training, validation, folder.text.translated)
        settings, config = dataclasses.replace(settings, tag=teacher.options.tag), start.model.config
        sizes = {name: getattr(config, name) for name in SIZES}
        recipe = folder.continued(Recipe(settings, sizes, {}, recipe.custom_score))
        pieces = {"vocab_size": config.vocab_size, "target_vocab_size": config.target_vocab_size}
        settings = recipe.settings if folder.has_begun else presets.fill(recipe.settings, **pieces)  # so neither grows
        recipe = dataclasses.replace(recipe, settings=with_rate(settings, teacher.model, start.model))
        write_translations(teacher, training, validation, folder.text.translated)

        plan = make_plan(recipe, Inputs(open_written(recipe.settings), start, same_task=True), folder, strategy)
        model = compiled_model(plan, {}, strategy)
        outcome = fit(model, plan, folder)

        evaluation = StudentEvaluation(teacher, validation, plan.validation[0].pairs, plan.settings)
        student = save_final_model(
            model, plan, outcome, folder, None if decoding.beam_size else evaluation.with_best_beam
        )
        table = evaluation.table(student)
        write_bytes(folder.path / TABLE, f"{table}\n".encode(errors="replace"))  # any file name
    return student, table


def _teacher(given: Translator | PathLike, tag: str | None, decoding: Decoding) -> Translator:
    """With the options that it teaches by. The caller's own translator keeps its own."""
    teacher = Translator.ensemble([given]) if isinstance(given, Translator) else Translator.load(given)
    chosen = {"tag": tag or None, "beam_size": decoding.teacher_beam_size, "text_handling": decoding.text_handling}
    changes = {name: value for name, value in chosen.items() if value is not None}
    teacher.options = teacher._with_tag(teacher.options_with(**changes))
    return teacher


def _untrained_student(teacher: Translator, recipe: Recipe, beam_size: int | None) -> Stored:
    """Of several tags it has only the one that it is taught."""
    model = make_student(teacher.model, student_config(teacher.model.config, recipe.model), recipe.settings.seed)
    options = teacher.options.with_changes(beam_size=beam_size or 1, n_best=None, sample=False, mbr=None)
    tags = (options.tag,) if options.tag else ()
    return Stored(model, teacher.tokenizer, teacher.target_tokenizer, options, teacher.origin, teacher.languages, tags)


def _check_folder(folder: RunFolder) -> None:
    if folder.checkpoints.paths() and not folder.text.translated.exists():
        raise InputError(f"{folder.path} holds a run, but {folder.text.translated} is missing. Use a new --out.")
    if not folder.text.make():
        raise InputError(f"The translations go into {folder.text.path}, which cannot be written. Use another --out.")

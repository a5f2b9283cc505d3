from functools import partialmethod

import pytest

import keras_transformer as kt
from keras_transformer.experiment import fitting, train
from keras_transformer.experiment.distillation import run
from keras_transformer.support import tracing
from keras_transformer.training.tensorflow.cpu import fast_step

FEW_BATCHES = 8


def fit_cheaply(model, plan, *rest):
    """Tracing a training step costs more than a few batches do op by op."""
    with pytest.MonkeyPatch.context() as patch:
        if plan.total_batches <= FEW_BATCHES:
            model.run_eagerly = True
            patch.setattr(fast_step, "choose_lanes", lambda d_model: 1)  # so that a batch is one slice
            patch.setattr(fast_step, "SLICE_TOKENS", 2**20)
            patch.setattr(kt.Transformer, "compile", partialmethod(kt.Transformer.compile, run_eagerly=True))
        if not plan.inputs.parent:  # its outputs never end, so validation is quicker as a graph
            patch.setattr(tracing, "eager_bytes", 0)
        return fitting.fit(model, plan, *rest)


@pytest.fixture(autouse=True, scope="module")
def short_runs_go_untraced():
    with pytest.MonkeyPatch.context() as patch:
        for module in (train, run):
            patch.setattr(module, "fit", fit_cheaply)
        yield

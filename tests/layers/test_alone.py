import subprocess
import sys

import keras
import pytest
from helpers import without

CODE = """
import keras_transformer.layers, keras_transformer as kt, numpy as np
model = kt.Transformer(kt.TransformerConfig.tiny(vocab_size=9, encoder_layers=1, decoder_layers=1))
assert tuple(model((np.ones((1, 2)), np.ones((1, 3)))).shape) == (1, 3, 9)
assert tuple(model.generate([[4, 5]], max_length=3).shape) == (1, 3)
"""


@pytest.mark.skipif(keras.backend.backend() == "tensorflow", reason="`make test-backends` runs it")
def test_the_layers_and_the_model_need_only_keras(tmp_path):
    absent = "tensorflow tensorflow_text sentencepiece sacrebleu click tqdm huggingface_hub".split()
    if keras.backend.backend() == "torch":
        absent.remove("tqdm")  # its own
    subprocess.run([sys.executable, "-c", CODE], env=without(tmp_path, *absent), check=True)

"""What loads when."""

import subprocess
import sys
from pathlib import Path

import pytest
from helpers import COMMAND, without


@pytest.mark.parametrize(
    ("arguments", "status", "words"), [(["train", "--help"], 0, "--epochs"), (["train", "--epoch"], 2, "--epochs")]
)
@pytest.mark.parametrize(
    "start",
    [COMMAND, [sys.executable, "-c", "import keras_transformer_launcher as l; exit(l.main())"]],
    ids=["module", "script"],
)
def test_help_and_a_mistyped_flag_need_no_tensorflow(start, arguments, status, words, tmp_path):
    result = subprocess.run(
        [*start, *arguments], env=without(tmp_path, "tensorflow", "keras"), capture_output=True, text=True
    )
    assert (result.returncode, words in result.stdout + result.stderr) == (status, True)


def test_loading_a_translator_imports_nothing_of_the_tuning_for_cpus():
    folder = Path(__file__).parent / "fixtures/format-4/translator"
    code = f"import sys, keras_transformer as kt, keras_transformer.cli; kt.Translator.load({str(folder)!r})"
    modules = subprocess.check_output([sys.executable, "-c", f"{code}; print(*sys.modules)"], text=True).split()
    assert "keras_transformer.translation.translator" in modules
    assert [name for name in modules if name.startswith("keras_transformer.training.tensorflow.cpu")] == []

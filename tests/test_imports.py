"""What loads when."""

import subprocess
import sys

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

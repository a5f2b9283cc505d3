import errno
import os
import signal
import subprocess
import sys

import pytest

from keras_transformer.support.files import atomic_write, draft_folder, require_empty, write_bytes

KILLED_WRITER = """
import os, signal, sys
from pathlib import Path
from keras_transformer.support.files import atomic_write, draft_folder

folder = Path(sys.argv[1])
with draft_folder(folder) as draft, atomic_write(folder / "out.md") as file:
    draft.mkdir()
    (draft / "weights").write_text("half")
    file.write(b"half")
    os.kill(os.getpid(), signal.SIGKILL)
"""


def write_a_folder(folder):
    with draft_folder(folder) as draft:
        draft.mkdir()
        draft.rename(folder / "new")


@pytest.mark.parametrize("write", [write_a_folder, lambda folder: write_bytes(folder / "new", b""), require_empty])
def test_a_later_run_removes_what_a_killed_one_left(tmp_path, write):
    assert subprocess.run([sys.executable, "-c", KILLED_WRITER, tmp_path]).returncode == -signal.SIGKILL
    assert len(os.listdir(tmp_path)) == 2
    write(tmp_path)
    assert set(os.listdir(tmp_path)) <= {"new"}


def test_the_files_of_a_living_writer_and_of_the_user_stay(tmp_path):
    (tmp_path / ".notes.partial").write_text("mine")
    with draft_folder(tmp_path) as draft, atomic_write(tmp_path / "slow") as file:
        draft.mkdir()
        file.write(b"whole")
        write_bytes(tmp_path / "quick", b"")
        draft.rename(tmp_path / "folder")
    assert set(os.listdir(tmp_path)) == {".notes.partial", "slow", "quick", "folder"}
    assert (tmp_path / "slow").read_bytes() == b"whole"


def test_the_longest_name_can_be_written(tmp_path):
    write_bytes(tmp_path / ("a" * 255), b"text")
    assert os.listdir(tmp_path) == ["a" * 255]


@pytest.mark.parametrize(
    "error",
    [OSError(errno.EFBIG, os.strerror(errno.EFBIG)), RuntimeError(f"While writing: {os.strerror(errno.EFBIG)} (27)")],
)
def test_a_failed_write_has_the_systems_cause_and_the_users_path(tmp_path, error):
    with pytest.raises(OSError) as failure, draft_folder(tmp_path):
        raise error
    assert (failure.value.errno, failure.value.filename, os.listdir(tmp_path)) == (errno.EFBIG, str(tmp_path), [])


def test_an_error_never_names_the_partial_file(tmp_path):
    with pytest.raises(FileNotFoundError) as failure:
        write_bytes(tmp_path / "absent" / "out.md", b"")
    assert failure.value.filename == str(tmp_path / "absent" / "out.md")

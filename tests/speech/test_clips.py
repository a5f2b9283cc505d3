import pytest

import keras_transformer as kt
from keras_transformer.data.corpus.options import CorpusOptions
from keras_transformer.speech.clips import Clip, lists_clips, read_clips

ROWS = "rec/1.wav,Turn it off.\nrec/2.MP3,Turn it on.\n"


def layout_of(tmp_path, content, **options):
    (tmp_path / "clips.csv").write_text(content)
    return CorpusOptions(table=str(tmp_path / "clips.csv"), **options)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (f"audio,text\n{ROWS}", {}),
        (f"path,sentence\n{ROWS}", {}),
        (f"path,sentence\n{ROWS}", {"header": True}),
        ("client_id,path,sentence\n" + ROWS.replace("rec", "a1,rec"), {}),
        (f"file,words\n{ROWS}", {"source_column": "file", "target_column": "words"}),
    ],
)
def test_a_table_that_names_recordings_is_read_as_clips(tmp_path, content, options):
    layout = layout_of(tmp_path, content, **options)
    assert lists_clips(layout)
    expected = [Clip(tmp_path / "rec/1.wav", "Turn it off."), Clip(tmp_path / "rec/2.MP3", "Turn it on.")]
    assert read_clips(layout.table, layout) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"{ROWS}audio,text\nrec/3.wav,Play music.\n", "line 1, stands above the header in line 3"),
        (f"file,words\n{ROWS}", "does not settle 'audio' and 'text'.*--source-column"),
        (ROWS, "does not settle 'audio' and 'text'"),
    ],
)
def test_no_text_model_is_trained_on_names_of_recordings(tmp_path, caplog, content, message):
    with pytest.raises(kt.InputError, match=message):
        kt.train(table=layout_of(tmp_path, content).table, out=tmp_path / "run")
    assert "Skipping" not in caplog.text


def test_the_text_columns_of_a_table_of_clips_are_text(tmp_path):
    content = "path,en,de\n1.wav,Open a.wav,Öffne a.wav\n2.wav,Yes.,Ja.\n3.wav,No.,Nein.\n"
    assert not lists_clips(layout_of(tmp_path, content))

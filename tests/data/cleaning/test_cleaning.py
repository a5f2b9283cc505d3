"""`clean`, on sentences from a small grammar whose translations are known."""

import csv
import json
import random
import subprocess

import pytest
from helpers import COMMAND, without, write_pairs

import keras_transformer as kt
from keras_transformer.data.cleaning.clean_corpus import clean_corpus

# Each choice is in English, German, French and Japanese.
GRAMMAR = [
    "The dog|Der Hund|Le chien|犬は,The teacher|Die Lehrerin|La maîtresse|先生は,My brother|Mein Bruder|Mon frère|兄は,"
    "The girl|Das Mädchen|La fille|少女は,Our neighbour|Unser Nachbar|Notre voisin|隣人は,"
    "A child|Ein Kind|Un enfant|子供は",
    "sleeps|schläft|dort|眠る,waits|wartet|attend|待つ,sings|singt|chante|歌う,works|arbeitet|travaille|働く,"
    "plays|spielt|joue|遊ぶ,reads|liest|lit|読む",
    "today|heute|aujourd'hui|今日,often|oft|souvent|よく,again|wieder|encore|また,always|immer|toujours|いつも,"
    "sometimes|manchmal|parfois|時々,now|jetzt|maintenant|今",
    "quietly|leise|doucement|静かに,alone|allein|sans personne|一人で,happily|fröhlich|joyeusement|楽しく,"
    "with friends|mit Freunden|avec des amis|友達と,for hours|stundenlang|pendant des heures|何時間も",
    "in the garden.|im Garten.|dans le jardin.|庭で。,at the station.|am Bahnhof.|à la gare.|駅で。,"
    "on the street.|auf der Straße.|dans la rue.|道で。,by the river.|beim Fluss.|près du fleuve.|川辺で。,"
    "under a tree.|unter einem Baum.|sous un arbre.|木の下で。,"
    "behind the house.|hinter dem Haus.|derrière la maison.|家の裏で。",
]
EN, DE, FR, JA = range(4)


def sentences(count):
    """Distinct ones, each in all four languages."""
    chance, found = random.Random(0), {}
    while len(found) < count:
        parts = zip(*(chance.choice(slot.split(",")).split("|") for slot in GRAMMAR), strict=True)
        found[tuple(("" if at == JA else " ").join(words) for at, words in enumerate(parts))] = None
    return list(found)


def english_and(language, count):
    return [(each[EN], each[language]) for each in sentences(count)]


def rejected(folder):
    with (folder / "rejected.tsv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, dialect="excel-tab"))


def reasons(folder):
    return {int(row["pair"]) - 1: row["reason"] for row in rejected(folder)}


def kept(folder):
    return list(kt.Corpus.from_files(folder / "source.txt", folder / "target.txt"))


def test_each_bad_pair_is_rejected_for_its_reason_without_tensorflow(tmp_path):
    rows, good = sentences(46), english_and(DE, 40)
    bad = [
        ("empty", rows[40][EN], " "),
        ("duplicate", f" {good[3][0]}", good[3][1]),
        ("overlap", rows[41][EN], rows[41][DE]),
        ("overlap", rows[42][EN], rows[42][DE]),
        ("copy", rows[43][EN], rows[43][EN].upper().rstrip(".")),
        ("length", rows[44][EN], "Ja."),
        ("language", rows[45][EN], rows[45][FR]),
        ("language", rows[45][FR], rows[45][DE]),
    ]
    source, target = write_pairs(tmp_path, [*good[:20], *(each[1:] for each in bad), *good[20:]])
    (tmp_path / "test.de").write_text(rows[41][DE].lower().replace(".", " .") + "\r\n\r\n", "utf-16")
    (tmp_path / "valid.csv").write_text(f"en,de\n{rows[42][EN]},Etwas anderes\n")
    flags = ["--source", source, "--target", target, "--out", "out", "--exclude", "test.de", "--exclude", "valid.csv"]
    environment = without(tmp_path / "hidden", "tensorflow", "keras")
    counts = json.loads(subprocess.check_output([*COMMAND, "clean", *flags, "--json"], cwd=tmp_path, env=environment))
    assert kept(tmp_path / "out") == good
    assert reasons(tmp_path / "out") == {20 + at: each[0] for at, each in enumerate(bad)}
    assert counts == {
        "kept": 40,
        "rejected": {"empty": 1, "duplicate": 1, "overlap": 2, "copy": 1, "length": 1, "language": 2, "misaligned": 0},
    }


@pytest.mark.parametrize("language", [DE, JA])
def test_shuffled_pairs_are_found_with_no_translator(tmp_path, language):
    pairs = english_and(language, 1200)
    shuffled = [(pairs[at][0], pairs[(at + 1) % 300][1]) for at in range(300)]
    clean_corpus(shuffled + pairs[300:], tmp_path, skip=["language"])
    found = [at for at, reason in reasons(tmp_path).items() if reason == "misaligned"]
    assert (sum(at < 300 for at in found) > 270, sum(at >= 300 for at in found) < 9) == (True, True)


@pytest.mark.parametrize(("language", "count"), [(DE, 1), (DE, 600), (JA, 5), (JA, 600)])
def test_a_clean_corpus_is_kept_whole(tmp_path, caplog, language, count):
    assert clean_corpus(english_and(language, count), tmp_path).kept == count
    assert ("too few to learn from" in caplog.text) == (count < 250)


def test_a_corpus_that_is_all_out_of_step_gets_a_warning(tmp_path, caplog):
    sources, targets = zip(*english_and(DE, 400), strict=True)
    assert clean_corpus(zip(sources, targets[1:], strict=False), tmp_path).kept == 399
    assert "shifted one side" in caplog.text


def test_texts_with_no_words_or_no_known_language_are_kept(tmp_path, caplog):
    pairs = [(f"{n:09b}".translate({48: "*", 49: "#"}), f"{n:09b}".translate({48: "<", 49: ">"})) for n in range(300)]
    assert clean_corpus(pairs, tmp_path / "marks").kept == 300
    mixed = [(each[EN], each[(DE, FR, JA)[at % 3]]) for at, each in enumerate(sentences(30))]
    assert clean_corpus(mixed, tmp_path / "mixed").rejected["language"] == 0
    assert "targets are in no one language" in caplog.text


def test_the_files_names_tell_the_language_where_most_lines_are_in_another(tmp_path):
    pairs = [(each[EN], each[DE if at < 20 else FR]) for at, each in enumerate(sentences(60))]
    clean_corpus(kt.Corpus.from_files(*write_pairs(tmp_path, pairs)), tmp_path)
    assert kept(tmp_path) == pairs[:20]


def test_a_command_that_a_translation_repeats_does_not_make_it_foreign(tmp_path):
    command = "sudo apt-get install --yes the-guest-additions and-their-utilities with-everything-that-they-need"
    pairs = [*english_and(JA, 30), (f"Run {command}", f"{command} を実行")]
    assert clean_corpus(pairs, tmp_path, skip=["length"]).kept == 31


def test_copies_are_kept_where_the_task_is_to_correct_text(tmp_path, caplog):
    pairs = [(text.replace("e", "a", at % 2), text) for at, (text, _) in enumerate(english_and(DE, 40))]
    assert clean_corpus(pairs, tmp_path).kept == 40
    assert "copies are kept" in caplog.text


def test_text_stays_text_in_a_spreadsheet(tmp_path, caplog):
    risky = ["=1+1", "+A1", "-2", "@SUM(A1)", "007", "1/2", "1E5", "MAR-1", "SEPT2", "$5", "(5)", ".5", "5 PM", "#N/A"]
    risky += ["TRUE", "wahr", "Monday, March 4, 2024", "1. März", "2024年3月1日", "12 EUR", "'tis"]
    plain = ['"a", b;=c', "3 dogs", "May", "In March 2024 it rained."]
    assert clean_corpus([(text, text) for text in risky + plain], tmp_path).kept == 0
    assert [row["target"] for row in rejected(tmp_path)] == [f"'{text}" for text in risky] + plain
    assert "Most pairs were rejected" in caplog.text


def test_a_translators_lowest_scores_are_rejected(cli, saved, pairs, tmp_path):
    rows = [*pairs[200:218], (pairs[218][0], pairs[219][1]), (pairs[220][0] * 2000, pairs[221][1])]
    source, target = write_pairs(tmp_path, rows)
    flags = ["--translator", saved, "--drop-lowest", 0.1, "--skip", "length", "--skip", "language"]
    _, output, _ = cli("clean", "--source", source, "--target", target, "--out", tmp_path, *flags)
    assert reasons(tmp_path) == {18: "score", 19: "score"}
    assert output.splitlines()[-1].split() == ["kept", "18", "90.0%"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--source source.txt --target target.txt --out .", "never replaced"),
        ("--source source.txt --target target.txt --out short", "is a file"),
        ("--source source.txt --target short --out out", "has 2 lines"),
        ("--source empty --target empty --out out", "no sentence pairs"),
        ("--source source.txt --target target.txt --out out --exclude missing", "Cannot read missing"),
        ("--source source.txt --target target.txt --out out --exclude empty", "no sentences in empty"),
        ("--source source.txt --target target.txt --out out --drop-lowest 0.1", "needs a translator"),
    ],
)
def test_a_mistake_changes_no_file_and_leaves_none(cli, tmp_path, monkeypatch, flags, words):
    files = {"source.txt": "a\nb\n", "target.txt": "a\nc\n", "short": "a\n", "empty": ""}
    monkeypatch.chdir(tmp_path)
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    status, _, errors = cli("clean", *flags.split())
    assert (status, words in errors) == (1, True)
    assert {path.name: path.read_text() for path in tmp_path.rglob("*") if path.is_file()} == files

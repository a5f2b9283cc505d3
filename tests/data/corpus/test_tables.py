import bz2
import datetime
import gzip
import io
import json
import lzma
import random
import zipfile

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from xopen import xopen

import keras_transformer as kt
from keras_transformer.data.corpus.tables import is_table

PAIRS = [("A café, at last.", "Ein Café, endlich."), ('"Run," he said.', "„Lauf“, sagte er."), ("Stop it.", "Lass es.")]
SOURCES, TARGETS = map(list, zip(*PAIRS, strict=True))
RECORDS = [{"en": source, "de": target} for source, target in PAIRS]
SORTED = [{"id": "7", "translation": {"de": target, "en": source}} for source, target in PAIRS]
EN_DE = {"source_column": "en", "target_column": "de"}


def lines(rows, separator="\t", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def parquet(records):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), file := io.BytesIO(), row_group_size=2)
    return file.getvalue()


def opus(source="en", target="de", targets=TARGETS):
    stem = f"Books.{target}-{source}"
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in (
            "README",
            "LICENSE",
            f"{stem}.ids",
            f"{stem}.xml",
            f"__MACOSX/._{stem}.en",
            f"__MACOSX/._{stem}.de",
        ):
            archive.writestr(name, "other\n")
        archive.writestr(f"{stem}.{source}", "\n".join(SOURCES))
        archive.writestr(f"{stem}.{target}", "\n".join(targets))
    return file.getvalue()


def tmx(source_language):
    units = (f'<tu><tuv lang="de"><seg>{de}</seg></tuv><tuv lang="en"><seg>{en}</seg></tuv></tu>' for en, de in PAIRS)
    return f'<tmx><header srclang="{source_language}"/><body>{"".join(units)}</body></tmx>'


@pytest.fixture
def table(tmp_path):
    def read(name, content, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return kt.Corpus.from_table(tmp_path / name, **options)

    return read


NUMBERED = {str(number): record for number, record in enumerate(RECORDS)}
EXCEL_QUOTED = [['"' + text.replace('"', '""') + '"' if "," in text else text for text in pair] for pair in PAIRS]
TABLES = {
    "mac.csv": (lines([("en", "de"), *EXCEL_QUOTED], ",", "\r").replace("at last", "at\nlast"), {}),
    "mac.txt": (lines(PAIRS, end="\r"), {}),
    "stray_cr.tsv": (lines(PAIRS).replace("at last", "at\rlast"), {}),
    "excel.txt": (lines(EXCEL_QUOTED, end="\r\n").encode("utf-16"), {}),
    "margin.tsv": (lines(("", *pair) for pair in PAIRS), {}),
    "described.tsv": (lines([("No.", "Source text (EN)", "Target text (DE)"), *(("1", *p) for p in PAIRS)]), {}),
    "regions.tsv": (lines([("English (United States)", "German (Germany)"), *PAIRS]), {}),
    "by_language.tsv": (lines([("German", "en_US"), *(pair[::-1] for pair in PAIRS)]), EN_DE),
    "flattened.tsv": (lines([("translation.de", "translation.en"), *(pair[::-1] for pair in PAIRS)]), EN_DE),
    "pipes.csv": (lines(EXCEL_QUOTED, "|"), {}),
    "bars.csv": (lines(PAIRS, " ||| "), {}),
    "bars.en-de": (lines(PAIRS, " ||| "), {}),
    "bars.txt": (lines(PAIRS, " ||| ").replace("at last", "at\tlast"), {}),
    "bars_in_a_note.tsv": (lines((*pair, "a ||| b") for pair in PAIRS), {}),
    "lists.json": (json.dumps(PAIRS), {}),
    "headed_lists.json": (json.dumps([("target", "source"), *(pair[::-1] for pair in PAIRS)]), {}),
    "array.jsonl": (json.dumps(RECORDS), {}),
    "indented.JSON": (json.dumps(SORTED, indent=2).encode("utf-16"), EN_DE),
    "indented.jsonl": ("\n".join(json.dumps(record, indent=2) for record in RECORDS), {}),
    "wrapped.json": (json.dumps({"version": 1, "data": RECORDS}), {}),
    "flat.parquet.gz": (parquet([{"score": 0.5, **record} for record in RECORDS]), {}),
    "nested.parquet": (parquet(SORTED), EN_DE),
    "pandas.parquet.gzip": (parquet([{"a": a, "b": b, "__index_level_0__": 5} for a, b in PAIRS]), {}),
    "bare.xlsx": (workbook(pairs=PAIRS), {}),
    "covered.XLSX": (
        workbook(
            hidden=[("a", "b")],
            cover=[("Notes",)],
            pairs=[(), (None, "Title"), (None, "EN", "DE")] + [(None, *pair) for pair in PAIRS],
        ),
        {},
    ),
    "lettered.xlsx": (workbook(a=[(None, *p[::-1]) for p in PAIRS]), {"source_column": 3, "target_column": 2}),
    "second.xlsx": (workbook(first=[("a", "b")], Second=PAIRS), {"sheet": "second"}),
    "numbered.xlsx": (workbook(first=[("a", "b")], second=PAIRS), {"sheet": "2"}),
    "de-en.txt.zip": (opus(), EN_DE),
    "memory.tmx.xz": (lzma.compress(tmx("en").encode()), {}),
    "catalogue.po": ("".join(f'msgid {json.dumps(a, ensure_ascii=False)}\nmsgstr "{b}"\n' for a, b in PAIRS), {}),
    "strings.xlf": (
        "<xliff><file>"
        + "".join(f"<trans-unit><source>{a}</source><target>{b}</target></trans-unit>" for a, b in PAIRS)
        + "</file></xliff>",
        {},
    ),
}


@pytest.mark.parametrize("name", TABLES)
def test_each_format_gives_the_same_pairs_on_every_pass(table, name):
    content, options = TABLES[name]
    corpus = table(name, content, **options)
    assert list(corpus) == list(corpus) == PAIRS


@pytest.mark.parametrize("ending", ["gz", "xz", "bz2", "zst"])
def test_a_compressed_file_is_read_whole_or_refused(table, tmp_path, ending):
    with xopen(tmp_path / f"whole.{ending}", "wb", threads=0) as file:
        file.write(lines(PAIRS).encode())
    whole = (tmp_path / f"whole.{ending}").read_bytes()
    assert list(table(f"A.TSV.{ending.upper()}", whole)) == PAIRS
    assert list(table(f"joined.tsv.{ending}", whole * 2)) == PAIRS * 2
    for broken in (whole[:-5], whole[:3] + b"\xff" * 20 + whole[23:], lines(PAIRS)):
        with pytest.raises(kt.InputError, match="cut short or damaged"):
            table(f"a.tsv.{ending}", broken)


@pytest.mark.parametrize("ending", ["gz", "xz", "bz2", "zst"])
def test_damage_anywhere_in_a_second_stream_never_loses_its_pairs_in_silence(table, tmp_path, ending):
    with xopen(tmp_path / f"whole.{ending}", "wb", threads=0) as file:
        file.write(lines(PAIRS).encode())
    whole = (tmp_path / f"whole.{ending}").read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(0, len(whole), 3)]
    refused = 0
    for second in [*flipped, whole[:1], whole[:3], whole[:-1], b"\0" * 4 + whole]:
        try:
            assert len(list(table(f"a.tsv.{ending}", whole + second))) == 2 * len(PAIRS)
        except kt.InputError:
            refused += 1
    assert refused > 3


@pytest.mark.parametrize("padding", [4, 2**17])
def test_padding_between_streams_is_passed_over(table, padding):
    stream = lzma.compress(lines(PAIRS * 2000).encode()) + b"\0" * padding
    assert list(table("a.tsv.xz", stream * 2)) == PAIRS * 4000


def test_damage_inside_a_gzip_stream_is_named(table):
    whole = gzip.compress(lines(PAIRS).encode())
    with pytest.raises(kt.InputError, match="cut short or damaged"):
        table("a.tsv.gz", whole[:10] + b"\xff" + whole[11:])  # a kind of block that does not exist


BROKEN = {
    "cut.json": (json.dumps(RECORDS)[:-1], {}, "cut short"),
    "cut.json.gz": (gzip.compress(json.dumps(RECORDS, indent=0)[:-9].encode()), {}, "line 12, is not JSON"),
    "latin.json.bz2": (bz2.compress('[\n["é", "e"]]'.encode("latin-1")), {}, "line 2, is not utf-8"),
    "mapping.json": (json.dumps(dict(PAIRS)), {}, "Choose two"),
    "number.json": ('[["a", "b"],\n["c", 5]]', {}, "line 2, has no text under '2', but 5"),
    "text.json": ('[["a", "b"], "cd"]', {}, "has no text under '1'"),
    "half_emoji.json": ('[["a \\ud83d", "b"]]', {}, "has no text under '1'"),
    "split.json": (json.dumps({"columns": ["target", "source"], "data": PAIRS}), {}, "orient='records'"),
    "by_row.json": (json.dumps(NUMBERED), EN_DE, "orient='records'"),
    "by_column.json": (json.dumps({"a": {"0": "x"}, "b": {"0": "y"}}), {}, "orient='records'"),
    "column_lists.json": (json.dumps({"en": SOURCES, "de": TARGETS}), {}, "orient='records'"),
    "cut.parquet": (parquet(RECORDS)[:-9], {}, "not a whole Parquet"),
    "three.parquet": (parquet([{"translation": {"de": "a", "en": "b", "fr": "c"}}]), {}, "translation.fr.*Choose two"),
    "cut.xlsx": (workbook(a=PAIRS)[:-99], {}, "cannot be opened as a workbook"),
    "sheets.xlsx": (workbook(a=PAIRS), {"sheet": "b"}, "no sheet 'b'. Choose from 'a'"),
    "cut.zip": (opus()[:-30], {}, "as a zip archive"),
    "uneven.zip": (opus(targets=TARGETS[1:]), {}, "has 2 lines, but .* has 3"),
    "french.zip": (opus(target="fr"), EN_DE, "has 'en', 'fr', .*Choose two"),
    "bars.txt": (lines([*PAIRS, ("a", "b", "c")], " ||| "), {}, "line 4, has 3 cell"),
    "letter.docx": (opus(), {}, "does not end in"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_table_names_the_cause(table, name):
    content, options, message = BROKEN[name]
    with pytest.raises(kt.InputError, match=message):
        table(name, content, **options)


DIRECTIONS = {  # the languages, and whether they are a guess
    "sorted.jsonl": ("\n".join(map(json.dumps, SORTED)), {}, ("de", "en"), True),
    "told.jsonl": ("\n".join(map(json.dumps, SORTED)), EN_DE, ("en", "de"), False),
    "keys.json": (json.dumps(RECORDS), {}, ("en", "de"), True),
    "roles.json": ('[{"target": "a", "source": "b"}]', {}, (None, None), False),
    "sorted.parquet": (parquet(SORTED), {}, ("de", "en"), True),
    "rare.parquet": (parquet([{"translation": {"ast": "a", "gl": "b"}}]), {}, ("ast", "gl"), True),
    "columns.parquet": (parquet(RECORDS), {}, ("en", "de"), False),
    "sorted.csv": ("de,en\na,b\n", {}, ("de", "en"), True),
    "chosen.csv": ("English,DE_at\na,b\n", {}, ("en", "de-AT"), False),
    "three.csv": ("en,de,fr\na,b,c\n", {}, ("en", "de"), True),
    "numbers.csv": ("de,en\na,b\n", {"source_column": 2, "target_column": 1}, ("en", "de"), False),
    "turned.csv": ("target (en),source (de)\na,b\n", {}, ("de", "en"), False),
    "bare.tsv": (lines(PAIRS), {}, (None, None), False),
    "string_ids.csv": ("String ID,English (US),Danish (DK)\nmenu.file,a,b\n", {}, ("en", "da"), False),
    "unknown.csv": ("English (US),Basque,German (DE)\na,b,c\n", {}, ("en", "eu"), True),
    "keyed.tsv": (lines(("menu.file", *pair) for pair in PAIRS), {}, (None, None), True),
    "unstated.tmx": (tmx("*all*"), {}, ("de", "en"), True),
    "sorted.zip": (opus("zh_CN", "ast"), {}, ("ast", "zh-CN"), True),
    "stated.tmx": (tmx("en"), {}, ("en", "de"), False),
}


@pytest.mark.parametrize("name", DIRECTIONS)
def test_a_direction_that_only_order_decided_is_one_warning_with_the_flag(table, caplog, name):
    content, options, languages, guessed = DIRECTIONS[name]
    corpus = table(name, content, **options)
    list(corpus)
    assert corpus.languages == languages
    assert caplog.text.count("--source-column") == guessed
    assert (corpus.direction in caplog.text) == guessed


@pytest.mark.parametrize(
    ("source", "target", "languages"),
    [
        ("train.de-en.en", "train.de-en.de", ("en", "de")),
        ("train_EN.txt", "train_DE.txt", ("en", "de")),
        ("eng/dev.txt", "deu/dev.txt", ("en", "de")),
        ("dev.zho_Hant", "dev.pt-BR", ("zh-Hant", "pt-BR")),
        ("train.src", "train.tgt", (None, None)),
        ("train.from", "train.to", (None, None)),
    ],
)
def test_file_names_give_the_languages(tmp_path, source, target, languages):
    for path in (paths := [tmp_path / source, tmp_path / target]):
        path.parent.mkdir(exist_ok=True)
        path.write_text("a\n")
    assert kt.Corpus.from_files(*paths).languages == languages


@pytest.mark.parametrize("indent", [None, 1])
def test_a_json_array_is_the_same_wherever_its_chunks_end(table, indent):
    draw = random.Random(1)
    pairs = [tuple("".join(draw.choices('a,[]{}"\\é😀', k=draw.randrange(300))) for _ in "st") for _ in range(2000)]
    assert list(table("a.json", json.dumps(pairs, indent=indent))) == pairs


def test_a_missing_value_is_an_empty_text(table):
    records = [{"translation": None}, {"translation": {"en": "a", "de": None}}]
    assert list(table("a.parquet", parquet(records))) == [("", ""), ("a", "")]


def test_other_sheets_and_values_that_may_be_shown_otherwise_are_named(table, caplog):
    rows = [("en", "de"), (1984, 1984.0), (0.5, datetime.date(2024, 3, 1))]
    assert list(table("a.xlsx", workbook(first=rows, more=PAIRS))) == [("1984", "1984"), ("0.5", "2024-03-01")]
    assert "and not 'more'. To read another, give --sheet" in caplog.text
    assert "2 date(s), fraction(s) or truth value(s)" in caplog.text


def with_a_far_cell(place, value):
    book, file = openpyxl.load_workbook(io.BytesIO(workbook(a=PAIRS))), io.BytesIO()
    book.active[place].value, book.active[place].number_format = value, "0.00"
    book.save(file)
    return file.getvalue()


def open_document(blank_rows, blank_columns):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'.format
    rows = "".join(f"<table:table-row>{cell(source)}{cell(target)}</table:table-row>" for source, target in PAIRS)
    rows += f'<table:table-row table:number-rows-repeated="{blank_rows}"><table:table-cell/></table:table-row>'
    far = f'<table:table-cell table:number-columns-repeated="{blank_columns}"/>{cell(" ")}'
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        sheet = f'<table:table table:name="a">{rows}<table:table-row>{far}</table:table-row></table:table>'
        archive.writestr("content.xml", f"<office:document-content>{sheet}</office:document-content>")
    return file.getvalue()


def test_a_stray_cell_far_from_the_table_is_named_before_it_costs_memory(table):
    for name, content, column in [
        ("a.xlsx", with_a_far_cell("Z1048576", " "), "26"),
        ("a.xlsx", with_a_far_cell("XFD1048576", " "), "16,384"),
        ("a.ods", open_document(1048572, 25), "26"),
    ]:
        with pytest.raises(kt.InputError, match=f"stray one .* row 1,048,576 and column {column}. Delete"):
            table(name, content)


def test_a_near_blank_cell_or_a_far_one_with_only_a_style_does_no_harm(table):
    assert list(table("a.xlsx", with_a_far_cell("XFD1048576", None))) == PAIRS
    assert list(table("a.xlsx", with_a_far_cell("Z100", " "))) == list(table("a.ods", open_document(99, 25))) == PAIRS


def test_each_ending_that_only_a_table_has_is_known_as_one():
    names = ["a.parq", "a.PQ", "a.parquet.gzip", "a.tab", "a.tmx.gz", "a.xlsx", "a.ndjson", "a.txt", "a.de", "a.en.gz"]
    assert [name for name in names if not is_table(name)] == ["a.txt", "a.de", "a.en.gz"]

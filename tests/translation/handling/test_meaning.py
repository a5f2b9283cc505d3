"""Text handling adds no mistake of its own, and points at the model's."""

import random
import sys
import unicodedata
from functools import partial

import pytest
import tensorflow as tf
from scripted import WORDS, Scripted

from keras_transformer.translation.alignment import confirmed_omissions
from keras_transformer.translation.handling import lengths, numbers, spans
from keras_transformer.translation.handling.strings import OUTPUTS, TEXTS, contains

MASK = tf.TensorSpec([None, None], tf.bool)


@pytest.fixture(scope="module")
def translate():
    return Scripted()


FIELDS = ", ".join(f"{{f{number}}}" for number in range(30))
# A text, what the model reads of it, and what comes back if the model writes that in capitals.
CARRIED = [
    ("It is in São Paulo.", ["It is in X1 Paulo."], "IT IS IN São PAULO."),
    (r"Edit config.yaml in C:\Users\me and go.", ["Edit X1 in X2 and go."], r"EDIT config.yaml IN C:\Users\me AND GO."),
    ("Values < 10 are lost.", ["Values X1 10 are lost."], "VALUES < 10 ARE LOST."),
    ("The fee is ₹2,500.", ["The fee is X1."], "THE FEE IS ₹2,500."),
    (
        "It is shut. 明日また来てください。 See you.",
        ["It is shut.", "See you."],
        "IT IS SHUT. 明日また来てください。 SEE YOU.",
    ),
    ("It holds 10⁶ litres.", ["It holds X1 litres."], "IT HOLDS 10⁶ LITRES."),
    ("Name\tPrice\tAmount", ["Name", "Price", "Amount"], "NAME\tPRICE\tAMOUNT"),
    ("Save first. uv deletes it.", ["Save first.", "uv deletes it."], "SAVE FIRST. UV DELETES IT."),
    ("It is safe. iPhone users wait.", ["It is safe.", "iPhone users wait."], "IT IS SAFE. IPHONE USERS WAIT."),
    ("You have %count% new ones.", ["You have X1 new ones."], "YOU HAVE %count% NEW ONES."),
    ("Deleted $1 of $2 files.", ["Deleted X1 of X2 files."], "DELETED $1 OF $2 FILES."),
    ("Read the $t(terms) first.", ["Read the X1 first."], "READ THE $t(terms) FIRST."),
    ("You paid {n, number, ::currency/USD}.", ["You paid X1."], "YOU PAID {n, number, ::currency/USD}."),
    ("Visit example.org for help.", ["Visit X1 for help."], "VISIT example.org FOR HELP."),
    ("Press <Enter> to go on.", ["Press X1 to go on."], "PRESS <Enter> TO GO ON."),
    (f"The fields are {FIELDS}.", ["The fields are X1."], f"THE FIELDS ARE {FIELDS}."),
    ("A {n}-day trial of {dir}/a.txt", ["A X1-day trial of X2"], "A {n}-DAY TRIAL OF {dir}/a.txt"),
    ("Share with…", ["Share with"], "SHARE WITH…"),
    ("Set user_id first.", ["Set X1 first."], "SET user_id FIRST."),
    ("Max_size is too low.", ["X1 is too low."], "Max_size IS TOO LOW."),
    (r"Not saved.\nTry again.", ["Not saved.", "Try again."], r"NOT SAVED.\nTRY AGAIN."),
    (r"Use \newline in C:\New\notes.", ["Use X1 in X2."], r"USE \newline IN C:\New\notes."),
    ("It _cannot_ go, so do [b]not[/b] try.", ["It cannot go, so do not try."], None),
    ("Click {0}here{1} or %1$sthere%2$s.", ["Click here or there."], None),
    ("You can add/edit/delete it.", None, None),
    ("Use the &lt;div&gt; tag.", ["Use the X1 tag."], "USE THE &lt;div&gt; TAG."),
    ("Add &lt;a id=&quot;b&quot;&gt; to it", ["Add X1 to it"], "ADD &lt;a id=&quot;b&quot;&gt; TO IT"),
    ("It is &lt;b&gt;new&lt;/b&gt; here", ["It is new here"], None),
    ("The caf&eacute; of AT&amp;T is shut.", ["The X1 of X2 is shut."], "THE caf&eacute; OF AT&amp;T IS SHUT."),
    ("It is great 😊!", ["It is great!"], "IT IS GREAT 😊!"),
    ("It is great😊, really.", ["It is great, really."], "IT IS GREAT😊, REALLY."),
    ("Go 🇩🇪 ➡️ 🇫🇷", ["Go"], "GO 🇩🇪 ➡️ 🇫🇷"),
    ("Hello {name} 😊, come in.", ["Hello X1, come in."], "HELLO {name} 😊, COME IN."),
    ("On {date} {name} wrote it.", ["On X1 X2 wrote it."], "ON {date} {name} WROTE IT."),
    ("Pre_ferences", ["Preferences"], "PRE_FERENCES"),
    ("E&xit the program", ["Exit the program"], "E&XIT THE PROGRAM"),
    ("Show _Hidden Files", ["Show hidden files"], "SHOW _HIDDEN FILES"),
    ("Simple Ways To Keep Your Kitchen Tidy", ["Simple ways to keep your kitchen tidy"], None),
    ("The cafe\u0301 is shut.", ["The cafe\u0301 is shut."], None),
    ("AT&T, the U.S.-led firm, grew 5% by $1 million and/or US$5bn.", None, None),
    ("I met Barack Obama in New York.", None, None),
]


@pytest.mark.parametrize(("text", "read", "output"), CARRIED)
def test_the_model_reads_only_prose_that_it_can_spell(translate, text, read, output):
    (best,) = translate([text], check=False)
    assert sorted(translate.read) == sorted(read or [text])
    assert output in (None, best.text)


def test_whatever_the_tokenizer_cannot_carry_comes_back_exactly(translate):
    generator, tokenizer = random.Random(0), translate.translator.tokenizer
    characters = [each for each in map(chr, range(sys.maxunicode)) if unicodedata.category(each)[0] in "LNPS"]
    near = [each for each in characters if 127 < ord(each) < 0x2400]

    def uncarried():
        while True:
            word = "".join(generator.choices(generator.choice([characters, near]), k=generator.randint(1, 4)))
            if all(tokenizer.detokenize(tokenizer.tokenize(list(word))).numpy() != [each.encode() for each in word]):
                return word

    def placeholder():
        name, sigils = generator.choice(["name", "a.b", "user_id", "Count"]), generator.choices("$@#%~^|=", k=2)
        opening, closing = generator.choice([("", ""), "{}", ("{{ ", " }}"), "()", "[]", ("\\", "")])
        return sigils[0] * generator.randint(1, 2) + opening + name + closing + generator.choice(["", sigils[1]])

    kept = [[generator.choice([uncarried, placeholder])() for _ in range(generator.randint(1, 3))] for _ in range(300)]
    texts = ["we saw " + " and then ".join(own) + generator.choice([" today.", ".", ""]) for own in kept]
    for own, text, best in zip(kept, texts, translate(texts, check=False), strict=True):
        assert all(span in best.text for span in own), (text, best.text)
        assert best.text.count("⁇") == text.count("⁇") and "WE" in best.text


def test_the_quick_test_for_spans_misses_none():
    generator = random.Random(0)
    alphabet = [*"aaabX112 ..::!-*?()[]<>'`", "www", "😊"]
    texts = ["".join(generator.choices(alphabet, k=generator.randint(1, 6))) for _ in range(5000)]
    may_hold = contains(tf.constant(texts), spans.MAY_HOLD_SPANS).numpy()
    found = spans.listed(tf.constant(texts))
    assert [text for text, own, may in zip(texts, found, may_hold, strict=True) if own and not may] == []


PATHS = [
    r"C:\Program Files\My App\config.ini",
    r"C:\Program Files (x86)\Acme",
    r"C:\Documents and Settings\me\my old notes\a.txt",
    r"C:\Users\me\My Documents",
    r"D:\docs\annual report.pdf",
    r"\\server\team share\Plan 2024.xlsx",
    r"%APPDATA%\My App\logs",
    "/Users/me/My Documents/report.pdf",
    "/home/me/old files/a",
    "~/Library/Application Support/Acme",
    "/Applications/Visual Studio Code.app",
]


def test_a_path_with_spaces_is_one_span_and_takes_no_prose_along(translate):
    texts = [f"open {path}{rest}" for path in PATHS for rest in (" and go on.", ".")]
    found = translate(texts, check=False)
    assert set(translate.read) == {"open X1 and go on.", "open X1."}
    assert [best.text for best in found[1::2]] == [f"OPEN {path}." for path in PATHS]
    translate([r"copy C:\temp to D:\new now", "copy /etc/a to /tmp/b now", "open /etc/hosts and read/write it"])
    assert set(translate.read) == {"copy X1 to X2 now", "open X1 and read/write it"}


def test_spans_side_by_side_keep_their_order_whatever_the_model_writes(translate):
    generator = random.Random(0)
    points = ['<img src="{}">', "&#16{};", "😊{}", "🇩🇪{}"]
    mixes = [[*points, "{{n{}}}", "%{}$s", "`c{}`"], [*points, "<i id={}></i>", "<a><img id={}></a>"]]

    def span(kind, number):
        return kind.format(number if kind.isascii() else chr(0x1F680 + number))

    kinds = [generator.choices(generator.choice(mixes), k=generator.randint(2, 4)) for _ in range(80)]
    groups = [[span(kind, number) for number, kind in enumerate(own, start=1)] for own in kinds]
    runs = [generator.choice(["", " "]).join(group) for group in groups]
    texts = [generator.choice(["we go {} at noon.", "{} we go", "we go {}!"]).format(run) for run in runs]
    translate(texts, check=False)
    script = {read: [" ".join(reversed(read.split()))] for read in translate.read}
    for group, best in zip(groups, translate(texts, script, check=False), strict=True):
        places = [best.text.index(each) for each in group]
        assert places == sorted(places), (group, best.text)


def test_each_line_is_translated_as_it_is_alone(translate):
    lines = [f"{{user}} shared {{file{number}}} with {{team}}." for number in range(15)]
    lines += ["it is in {folder}", "{user} liked it", "if a <b then", "go on -> there", "it's here", "it''s {0}", ""]
    alone = translate(lines, check=False)
    for line_break in ("\n", "\r\n"):
        assert translate([line_break.join(lines)], check=False)[0].text == line_break.join(best.text for best in alone)
    (paragraph,) = translate([" ".join(lines[:15])], {"X1 shared X2 with X3.": ["X1 teilte X2 mit X3."]})
    assert (paragraph.text.count("teilte"), paragraph.flags) == (15, ())


def test_a_tag_may_span_lines(translate):
    (best,) = translate(['see <img\n  src="a b.png"\n  alt="it">'], check=False)
    assert best.text == 'SEE <img\n  src="a b.png"\n  alt="it">'


def test_a_sentence_that_a_limit_cuts_up_is_flagged(translate):
    crowded, long = " or ".join(f"{{a{number}}}" for number in range(14)), "the cart is empty, " * 60 + "so it is"
    assert ["unsure" in best.flags for best in translate([crowded, long, "{a} or {b}"])] == [True, True, False]


def test_a_text_that_is_dense_with_spans_is_translated_between_them(translate):
    text = " ".join(f"<b>{{a{number}}} or</b>" for number in range(150))
    assert translate([text], check=False)[0].text == text.replace(" or", " OR")
    assert set(translate.read) == {"or"}
    translate(["or %s " * 10 + "\nthis line is long enough to be apart, and all of %s is here"], check=False)
    assert set(translate.read) == {"or", "this line is long enough to be apart, and all of X1 is here"}


@pytest.mark.parametrize(
    ("text", "written", "output"),
    [
        ("the limit of 5%", "die 5%-Grenze", "die 5%-Grenze"),
        ("just $100", "nur 100 $US", "nur 100 $US"),
        ("a day", "ein %s Tag", "ein Tag"),
        ("a %s of half", "ein X1 zu 50% X4", "ein %s zu 50%% "),
        ("the user {0}", "l'utilisateur d'X1", "l’utilisateur d’{0}"),
        ("it''s {0}", "c'est X1", "c''est {0}"),
        ("the user", "l'utilisateur", "l'utilisateur"),
        ("Open it.", "Öffnen Sie Österreich.", "Öffnen Sie Österreich."),
    ],
)
def test_an_output_is_mended_only_where_it_would_break_its_reader(translate, text, written, output):
    read = text.replace("%s", "X1").replace("{0}", "X1").replace("''", "'")
    assert translate([text], {read: [written]})[0].text == output


LONG = "the first half of it is here, and the second half of it is there"
FLAGGED = [
    ("unknown", "a town", ["die São"]),
    ("numbers", "take 12 of them", ["nimm 21 von ihnen"]),
    ("omitted", LONG.replace(",", ""), ["ja"]),
    ("untranslated", "Add a page", ["add a page."]),
    ("untranslated", "it is neat and calm, he says", ["it is neat and calm, he admits"]),
    ("repeated", "Ha ha ha ha ha ha ha.", ["ha " * 58]),
    ("repeated", "no no no", ["nee " * 7]),
    ("repeated", "settings", ["Einstellungen Einstellungen"]),
    ("unsure", "a dog", [("ein Hund", -30.0)]),
]


@pytest.mark.parametrize(("flag", "text", "candidates"), FLAGGED)
def test_a_fault_that_cannot_be_mended_is_flagged(translate, flag, text, candidates):
    good, bad = translate(["a cat", f"a cat\n{text}"], {"a cat": ["eine Katze"], text: candidates})
    assert (good.flags, bad.flags) == ((), (flag,))


def test_the_next_candidate_that_passes_is_taken_unless_it_is_far_less_likely(translate):
    text, faulty = "take 12 of them", [("take 12 of them", -1.0), ("nimm 21 von ihnen", -1.5)]
    for score, expected in ((-2.0, ("nimm 12 von ihnen", ())), (-9.0, ("take 12 of them", ("untranslated",)))):
        (best,) = translate([text], {text: [*faulty, ("nimm 12 von ihnen", score)]})
        assert (best.text, best.flags) == expected


def test_there_is_no_second_search_where_it_does_not_help(translate):
    script = {"take 12 of them": ["nimm zwölf von ihnen"], LONG.replace(",", ""): ["ja"], LONG: [("ja", -30.0)]}
    found = translate(list(script), script)
    assert [best.flags for best in found] == [("numbers",), ("omitted",), ("omitted", "unsure")]
    assert len(translate.read) == 3


def test_a_sentence_that_was_copied_is_tried_again_without_the_looks_of_a_title(translate):
    (best,) = translate(['"Save it."'], {'"Save it."': ['"Save it."'], "save it": ["sichere es."]})
    assert (best.text, best.flags) == ('"Sichere es."', ())


def test_a_sentence_that_lost_a_stretch_is_translated_in_halves(translate):
    halves = ["die erste Hälfte davon ist hier,", "und die zweite Hälfte davon ist dort"]
    first, second = LONG.replace(", ", ",|").split("|")
    (best,) = translate([LONG], {LONG: ["ja"], first: [(halves[0], -1.0)], second: [(halves[1], -2.0)]})
    assert (best.text, best.flags, best.score) == (" ".join(halves), (), -3.0)
    assert "".join(best.pieces).replace("▁", " ") == "".join(f" {half}</s>" for half in halves)


def test_numbers_are_compared_across_the_ways_to_write_them():
    same = [
        ("2,500.50 in 2012 118,800", "2012 waren es 118 800 und 2.500,50"),
        ("at 5 p.m. on 03 May", "am 3. Mai um 17:00 Uhr"),
        ("$5 or 10%", "5 Dollar oder 10 Prozent"),
        ("12 books", "१२ किताबें"),
        ("in Europe for 5-6 days", "5 - 6 Tage in Europa"),
        ("0.05 mg, .5 g and 2.50", "0,05 mg, 0,5 g und 2,5"),
        ("$1,250.50 or 1,25,000", "1 250,50 $ oder 125.000"),
        ("from 10:30 to 5.45 pm", "von 10.30 bis 17:45 Uhr"),
        ("at 9:00 on 3/10/2020, 1,250.125", "um 9.00 Uhr am 10.03.2020, 1.250,125"),
    ]
    different = [("2,500", "2,5"), ("-5 degrees", "5 Grad"), ("$5", "5 Euro"), ("5 dollars", "5 Euro"), ("5%", "5")]
    different += [("5 and 5", "5"), ("a few", "17"), ("3.5", "35"), ("X1 has 5", "X1 hat 1")]
    different += [("0.05 mg", "0,5 mg"), ("2.5", "5,2"), ("$1,250.50", "$1,250,50"), (".5 g", "5 g"), ("1.05", "1,5")]
    different += [("1.5 and 2.7", "1,7 und 2,5"), ("0.125", "125"), ("10.12", "12,10"), ("1,000", "1,00")]
    found = numbers.differ(*map(tf.constant, zip(*same, *different, strict=True)))
    assert found.numpy().tolist() == [False] * len(same) + [True] * len(different)


def test_half_a_translation_is_too_short_in_every_script_and_a_whole_one_is_not():
    english = "The children played in the garden all afternoon, and came home when it began to rain."
    others = [
        "Die Kinder spielten den ganzen Nachmittag im Garten und kamen heim, als es zu regnen begann.",
        "Дети весь день играли в саду и вернулись домой, когда начался дождь.",
        "孩子们整个下午都在花园里玩，开始下雨时才回家。",
        "子どもたちは午後ずっと庭で遊び、雨が降り始めると家に帰った。",
        "아이들은 오후 내내 정원에서 놀다가 비가 내리기 시작하자 집으로 돌아왔다.",
        "बच्चे पूरी दोपहर बगीचे में खेलते रहे, और बारिश शुरू होने पर घर आ गए।",
    ]
    pairs = [(english, other) for other in others] + [(other, english) for other in others]
    sources, whole = (tf.constant(side) for side in zip(*pairs, strict=True))
    assert not lengths.too_short(sources, whole).numpy().any()
    assert lengths.too_short(sources, tf.constant([output[: len(output) // 2] for _, output in pairs])).numpy().all()


def test_an_omission_is_judged_alike_alone_and_in_a_batch(translate):
    generator, words = random.Random(0), WORDS.split()[:12]
    sources = [" ".join(generator.choices(words, k=generator.randint(3, 14))) for _ in range(12)]
    outputs = [[" ".join(generator.choices(words, k=generator.randint(1, 4)))] for _ in sources]
    graph = translate.translator._pipeline(translate.translator.options).graph
    confirm = tf.function(partial(confirmed_omissions, graph), input_signature=[TEXTS, OUTPUTS, MASK], autograph=False)
    together = confirm(sources, outputs, [[True]] * len(sources)).numpy()[:, 0].tolist()
    assert together == [bool(confirm([s], [o], [[True]])) for s, o in zip(sources, outputs, strict=True)]
    assert set(together) == {False, True}


def test_a_term_matches_its_plural_and_keeps_its_case(translate):
    script = {"Cart is empty": ["il est vide"], "Panier is empty": ["Panier est vide"], "It is": ["Il est"]}
    script |= {"two carts": ["deux chariots"], "two panier": ["deux paniers"]}
    found = translate(
        ["Cart is empty", "two carts", "It is"], script, glossary={"cart": "panier", "IT": "informatique"}
    )
    assert [best.text for best in found] == ["Panier est vide", "deux paniers", "Il est"]


def test_a_term_that_the_model_cannot_read_still_gets_its_translation(translate):
    (best,) = translate(["see Łódź and Node.js"], glossary={"Łódź": "Lodsch", "Node.js": "Knoten"}, check=False)
    assert best.text == "SEE Lodsch AND Knoten"

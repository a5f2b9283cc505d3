"""Text handling adds no mistake of its own, and points at the model's."""

import random
import sys
import unicodedata

import pytest
import tensorflow as tf
from scripted import Scripted

from keras_transformer.translation.handling import numbers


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
    texts = ["we saw " + " and then ".join(spans) + generator.choice([" today.", ".", ""]) for spans in kept]
    for spans, text, best in zip(kept, texts, translate(texts, check=False), strict=True):
        assert all(span in best.text for span in spans), (text, best.text)
        assert best.text.count("⁇") == text.count("⁇") and "WE" in best.text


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
    text, faulty = "take 12 of them", [("nimm 21 von ihnen", -1.0), ("take 12 of them", -1.5)]
    for score, expected in ((-2.0, ("nimm 12 von ihnen", ())), (-9.0, ("nimm 21 von ihnen", ("numbers",)))):
        (best,) = translate([text], {text: [*faulty, ("nimm 12 von ihnen", score)]})
        assert (best.text, best.flags) == expected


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
    ]
    different = [("2,500", "2,5"), ("-5 degrees", "5 Grad"), ("$5", "5 Euro"), ("5 dollars", "5 Euro"), ("5%", "5")]
    different += [("5 and 5", "5"), ("a few", "17"), ("3.5", "35"), ("X1 has 5", "X1 hat 1")]
    found = numbers.differ(*map(tf.constant, zip(*same, *different, strict=True)))
    assert found.numpy().tolist() == [False] * len(same) + [True] * len(different)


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

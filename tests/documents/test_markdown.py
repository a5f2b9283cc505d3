import random

import pytest
from fake_translation import Files, hostile, plain_and_shouted
from markdown_it import MarkdownIt

# What is between « and » is to be translated.
DOCUMENT = r"""---
title: kept
---
# «A heading» {#kept} #

«Another»
=======

«A paragraph that is» *«wrapped»
«over»* «lines, with» `code`«, a» [«link»](http://a.b/c_d "«Its title»") «and» ***«more»***.\
«After a break» ~~«gone»~~ «see» https://a.b/_c_/d «or» <https://d.e>[^note] :tada: $a_1 * b_2$ «here».

> [!NOTE]
> 1. [x] «A quoted task that»
>    «runs on» \* «with a» [«reference»][ref] &copy; ![«a dog»](dog.png)

| «Name» | «Name» |
|:--|--:|
| `a\|b` «or» \| | **«bold»** |

```python
kept = "yes"
```

    kept too

- <p align="center" title="«Shown»">
    «Raw text»
  </p>

<div translate="no">

Kept *across* blocks.

</div>

«Press» <kbd>Ctrl</kbd> «or» <b>«this»</b> «for» {{ site.my_name }}.

[ref]: http://kept "kept"
[^note]: «A footnote here.»
"""
RENDERER = MarkdownIt().enable(["table", "strikethrough"])


def structure(text):
    tokens = [each for token in RENDERER.parse(text) for each in (token, *(token.children or []))]
    return [(token.type, token.attrs.get("href")) for token in tokens if token.type not in ("text", "softbreak")]


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path, ".md")


def test_only_the_text_of_a_document_changes(files):
    parts = DOCUMENT.replace("»", "«").split("«")
    assert files("".join(parts)) == "".join(part.upper() if index % 2 else part for index, part in enumerate(parts))
    assert (
        "A paragraph that is <g1>wrapped over</g1> lines, with <x2/>, a <g3>link</g3> and <g4><g5>more</g5></g4>."
        in files.seen
    )
    assert files("".join(parts), str) == "".join(parts)


def test_a_link_named_by_its_words_keeps_its_definition(files):
    definitions = "\n\n[docs]: /a\n[logo]: /b\n"
    assert (
        files("See [docs] or [docs][] ![logo]" + definitions)
        == "SEE [DOCS][docs] OR [DOCS][docs] ![LOGO][logo]" + definitions
    )


def test_emphasis_is_written_as_html_where_marks_would_not_work(files):
    assert files("A _red_ car", lambda _: "Ein <g1>Rot</g1>wagen") == "Ein <em>Rot</em>wagen"


def test_the_models_output_adds_no_structure(files):
    text = "# Title\n\nOne [link](/a) that\nruns on  \nand on\n\n- item\n\n| a | b |\n|-|-|\n| c | d |\n"
    assert structure(files(text, hostile)) == structure(text)
    marks = [*"# ## - + * _ > 1. 2) = --- ``` ~~~ | ! [ ] ( ) : \\ & &lt; < <b> <!-- a b".split(), " ", " ", "\n"]
    generator = random.Random(0)

    def noise():
        return "".join(generator.choices(marks, k=generator.randint(1, 4)))

    for _ in range(100):
        result = files(text, lambda source: noise() + source.replace(" ", noise()) + noise())
        assert structure(result) == structure(text), result


def test_the_models_output_reads_as_it_was_given(files):
    said = r"1. a_b *c* _d_ [e](f) `g` <h> &amp; ~~i~~ \ #"
    assert "".join(token.content for token in RENDERER.parse(files("# x", lambda _: said))[1].children) == said
    assert "".join(token.content for token in RENDERER.parse(files("x", lambda _: said))[1].children) == said


@pytest.mark.parametrize(
    "text",
    [
        "«So» \\[x_1 * y\\] «and» \\\\(a b\\\\) «hold»\n$$\na = b\n\n- c\n$$\n«After»",
        "\\begin{align*}\na &= b \\\\\n+ c\n\\end{align*}\n\n«After»",
        "> \\[\n> a\n> - b\n> \\]\n\n$$a$$ «is small»\n\n$$ «never closed»",
        "{{< highlight go >}}\nsome code\n\nmore code\n{{< /highlight >}}\n«After» <%= a < b %>",
        '???+ tip "«tip»"\n    «In»\n\n    - «item»\n\n    === "Linux"\n        «Deeper»\n\n            code\n«Out»',
        '- «item»\n\n    !!! note\n        «Inside»\n\n=== "A"\n    «One»\n=== "B"\n    «Two»\n\n«Title»\n===\n',
        ":::note[«A title»]\n«Inside»\n:::\n\n::: tip «Its title»\n«In»\n:::\n\n::: my.module\n\n/// note\n«In»\n///",
        '«Before»\n--8<-- "some file.md"\n\n--8<--\none file\n--8<--\n\n{!some file!}\n\n!include some file\n',
        "@[code](a.js)\n\n[!INCLUDE [some name](a.md)]\n\n::include{file=a}\n\n*[HTML]: Some name\n\n(a-label)=\n",
        "import Tabs from '@theme/Tabs';\nexport const a = 'some text';\n\n«import duties are high»",
        "«Term»\n:   «Its meaning»\n\n«Drink» H~2~O «by the» m^3^ «or» m<sup>3</sup>",
    ],
)
def test_a_dialects_syntax_stays_and_its_text_is_translated(files, text):
    source, expected = plain_and_shouted(text)
    assert files(source) == expected


def test_escaped_brackets_around_words_are_not_mathematics(files):
    assert files(r"Go \(see below\) \[or not\]") == r"GO (SEE BELOW) \[OR NOT\]"

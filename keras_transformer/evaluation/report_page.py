"""One HTML page, with no script and no outside files, that shows how one or two systems did on a test set."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from html import escape
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_transformer.evaluation.comparison import Comparison, compare_outputs
from keras_transformer.evaluation.rouge import describe_rouge
from keras_transformer.evaluation.scores import (
    TOO_SHORT,
    Evaluation,
    References,
    checked_references,
    evaluate_outputs,
    make_metrics,
    tokenizer_for,
    too_short_for_bleu,
)
from keras_transformer.support.errors import InputError, as_strings
from keras_transformer.support.files import PathLike, local_path, write_bytes

LENGTH_GROUPS = 5
EXAMPLES = 20  # in each list


def write_report(
    path: PathLike,
    outputs: Iterable[str],
    references: References,
    *,
    against: Iterable[str] | None = None,
    sources: Iterable[str] | None = None,
    tokenize: str | None = None,
    rouge: bool = False,
    names: tuple[str, str] = ("outputs", "against"),
) -> Evaluation | Comparison:
    """Write the page of `keras-transformer evaluate --report`, and return its scores.

    Arguments are as in `compare_outputs`. Without `against`, the page lists the sentences that score lowest.

    Args:
        path: A file that ends in .html.
        sources: To show beside the translations.
    """
    page = checked_report_path(path)
    systems = [as_strings(outputs, "outputs"), *([] if against is None else [as_strings(against, "against")])]
    rows = checked_references(references, len(systems[0]), tokenize)
    sources = None if sources is None else as_strings(sources, "sources")
    if sources is not None and len(sources) != len(rows):
        raise InputError(f"Got {len(sources)} sources for {len(rows)} outputs. Give one for each.")
    test = _Test(sources, rows, systems, names[: len(systems)], tokenize or tokenizer_for(rows))
    result: Evaluation | Comparison
    if against is None:
        result = evaluate_outputs(systems[0], rows, tokenize=test.tokenize, rouge=rouge)
    else:
        result = compare_outputs(systems[0], systems[1], rows, tokenize=test.tokenize, rouge=rouge, names=names)
    content = "\n".join([*_scores(test, result), *_by_length(test), *_examples(test)])
    template = resources.files(__package__).joinpath("report_page.html").read_text("utf-8")
    write_bytes(page, template.replace("CONTENT_GOES_HERE", content).encode(errors="replace"))
    return result


def checked_report_path(path: PathLike) -> Path:
    page = local_path(path)
    if page.suffix.lower() not in (".html", ".htm") or page.is_dir():  # so it cannot replace a test set either
        raise InputError(f"The report cannot be written to {page}. Name a file that ends in .html.")
    if not page.parent.is_dir() or not os.access(page.parent, os.W_OK):
        raise InputError(f"The report cannot be written to {page}. Name a folder that exists, and is writable.")
    return page


class _Test(NamedTuple):
    sources: list[str] | None
    references: list[list[str]]
    systems: list[list[str]]
    names: Sequence[str]
    tokenize: str


def _scores(test: _Test, result: Evaluation | Comparison) -> Iterator[str]:
    scores = [result.scores, result.against] if isinstance(result, Comparison) else [result]
    yield f"<h2>Scores on {len(test.references):,} sentences, with 95% intervals</h2>"
    yield _table(
        ["System", "BLEU", "chrF", "Exact match", "Words", "Reference's words"],
        (
            [
                _text(name),
                *_bars(each),
                f"{each.exact_match:.1f}%",
                f"{each.output_length:,}",
                f"{each.reference_length:,}",
            ]
            for name, each in zip(test.names, scores, strict=True)
        ),
    )
    for name, each in zip(test.names, scores, strict=True):
        if each.rouge:
            yield f"<p>{escape(name)}: {describe_rouge(each.rouge)}.</p>"
    if isinstance(result, Comparison):
        yield from (f"<p>{escape(verdict)}.</p>" for verdict in result.verdicts())
    if too_short_for_bleu(test.systems[0], test.tokenize):
        yield f"<p>{TOO_SHORT}</p>"
    yield f"<p><small>BLEU: {escape(scores[0].signature)}<br>chrF: {escape(scores[0].chrf_signature)}</small></p>"


def _by_length(test: _Test) -> Iterator[str]:
    """The groups are about equal in size, so that they suit captions, articles and characters alike."""
    bleu, _ = make_metrics(test.tokenize)
    lengths = np.array([len(bleu.tokenizer(row[0]).split()) for row in test.references])
    groups = np.searchsorted(np.quantile(lengths, np.arange(1, LENGTH_GROUPS) / LENGTH_GROUPS), lengths)
    rows = []
    for group in np.unique(groups):
        members = np.flatnonzero(groups == group)
        references = [test.references[at] for at in members]
        scores = [
            evaluate_outputs([outputs[at] for at in members], references, tokenize=test.tokenize, warn=False)
            for outputs in test.systems
        ]
        span = " to ".join(map(str, np.unique([lengths[members].min(), lengths[members].max()])))
        rows.append(
            [span, f"{len(members):,}", *(bar for bars in zip(*map(_bars, scores), strict=True) for bar in bars)]
        )
    yield "<h2>By the reference's length</h2>"
    columns = (f"{metric}: {name}" for metric in ("BLEU", "chrF") for name in test.names)
    yield _table(["Words, as BLEU counts them", "Sentences", *columns], rows)


def _examples(test: _Test) -> Iterator[str]:
    _, chrf = make_metrics(test.tokenize)
    scores = np.array(
        [
            [chrf.sentence_score(*each).score for each in zip(texts, test.references, strict=True)]
            for texts in test.systems
        ]
    )
    if len(scores) == 1:
        lists = [("The sentences with the lowest chrF", 100 - scores[0])]
    else:
        lead = scores[0] - scores[1]
        lists = [(f"Where {name} leads most, by chrF", by) for name, by in zip(test.names, (lead, -lead), strict=True)]
    for title, gaps in lists:
        rows = []
        for at in (at for at in np.argsort(-gaps, kind="stable")[:EXAMPLES] if gaps[at] > 0):
            texts = [outputs[at] for outputs in test.systems]
            others = texts[::-1] if len(texts) == 2 else test.references[at][:1]
            cells = [
                f"{_marked(text, other, test.tokenize)}<small>chrF {score:.1f}</small>"
                for text, other, score in zip(texts, others, scores[:, at], strict=True)
            ]
            source = [_text(test.sources[at])] if test.sources else []
            rows.append([f"{at + 1}", *source, "".join(map(_text, test.references[at])), *cells])
        yield f"<h2>{escape(title)}</h2>"
        columns = ["Line", *(["Source"] if test.sources else []), "Reference", *test.names]
        yield _table(columns, rows) if rows else "<p>There are none.</p>"


def _marked(text: str, other: str, tokenize: str) -> str:
    """`text`, with what `other` lacks marked."""
    ours, theirs = (
        re.findall(r"(?s)." if tokenize in ("zh", "char") else r"\S+\s*|\s+", each) for each in (text, other)
    )
    parts = []
    for change, start, end, _, _ in SequenceMatcher(None, ours, theirs).get_opcodes():
        part = escape("".join(ours[start:end]))
        parts.append(f"<mark>{part}</mark>" if part and change != "equal" else part)
    return f'<div class="text" dir="auto">{"".join(parts)}</div>'


def _text(text: str) -> str:
    return f'<div class="text" dir="auto">{escape(text)}</div>'


def _bars(scores: Evaluation) -> list[str]:
    bars = []
    for score, interval in ((scores.bleu, scores.bleu_interval), (scores.chrf, scores.chrf_interval)):
        low, high = max(score - interval, 0), min(score + interval, 100)
        bars.append(
            f'{score:.2f} ± {interval:.2f}<div class="bar"><div style="width: {score:.1f}%"></div>'
            f'<div class="interval" style="left: {low:.1f}%; width: {high - low:.1f}%"></div></div>'
        )
    return bars


def _table(columns: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    """`columns` are text, and the cells of `rows` are HTML."""
    head = "".join(f"<th>{escape(column)}</th>" for column in columns)
    body = "\n".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f'<div class="table"><table>\n<tr>{head}</tr>\n{body}\n</table></div>'

"""Scores of outputs, with no model."""

import pytest
import sacrebleu
from rouge_score.rouge_scorer import RougeScorer

import keras_transformer as kt
from keras_transformer.evaluation.rouge import KINDS
from keras_transformer.evaluation.scores import evaluate_outputs, tokenizer_for

OUTPUTS = ["the dog runs over the hill", "a cat sleeps on the warm roof", "we see two birds in a tree"]
FIRST = ["the dog runs across the hill", "a cat sleeps on the warm roof", "two birds sit in a tree"]
SECOND = ["the dog runs over the hill", "the cat is asleep on the roof", "we see two birds in the tree"]


@pytest.mark.parametrize(
    ("text", "tokenizer"),
    [
        ("Der Hund läuft über den Hügel.", "13a"),
        ("Собака бежит по холму.", "13a"),
        ("कुत्ता पहाड़ी पर दौड़ता है।", "13a"),
        ("The sign over the door of the old shop by the river said 茶, which means tea.", "13a"),
        ("小狗在山上跑。", "zh"),
        ("用 keras-transformer evaluate 命令来打分。", "zh"),
        ("犬が丘を走っている。", "char"),
        ("개가 언덕을 달린다.", "char"),
        ("สุนัขวิ่งบนเนินเขา", "char"),
        ("1 2 3 4", "13a"),
    ],
)
def test_a_perfect_output_scores_100_in_any_script(text, tokenizer):
    found = evaluate_outputs([text], [text], resamples=1)
    assert tokenizer_for([text]) == tokenizer_for([[text, text]]) == tokenizer
    assert (found.bleu, found.chrf, found.exact_match) == pytest.approx((100, 100, 100))
    assert f"tok:{tokenizer}" in found.signature


def test_several_references_give_sacrebleus_scores():
    found = evaluate_outputs(OUTPUTS, zip(FIRST, SECOND, strict=True), resamples=1)
    assert found.bleu == sacrebleu.corpus_bleu(OUTPUTS, [FIRST, SECOND]).score
    assert found.chrf == sacrebleu.corpus_chrf(OUTPUTS, [FIRST, SECOND]).score
    assert (found.exact_match, "nrefs:2" in found.signature) == (pytest.approx(200 / 3), True)
    uneven = evaluate_outputs(OUTPUTS, [FIRST[0], FIRST[1], (FIRST[2], SECOND[2])], resamples=1)
    assert uneven.bleu == sacrebleu.corpus_bleu(OUTPUTS, [FIRST, [None, None, SECOND[2]]]).score


def test_one_word_outputs_get_a_warning_and_an_exact_match(caplog):
    evaluate_outputs(OUTPUTS, FIRST, resamples=1)
    evaluate_outputs(["word"], ["word"], resamples=1, warn=False)
    assert not caplog.text
    found = evaluate_outputs(["cafe\u0301 ", "Word", "a\xa0!", "x"], ["café", "word", "a !", "y"], resamples=1)
    assert (found.bleu, found.exact_match) == (0, 50)
    assert "BLEU means little" in caplog.text


@pytest.mark.parametrize(
    ("outputs", "references", "words"),
    [
        (OUTPUTS, [FIRST, SECOND], "2 references for 3"),
        ("abc", FIRST, "outputs must be a list"),
        (OUTPUTS, "abc", "one string"),
        (OUTPUTS, ["a", None, "c"], "got None"),
        (OUTPUTS, ["a", [], "c"], "Sentence 2 has no reference"),
        ([], [], "no sentences"),
    ],
)
def test_lists_that_cannot_be_scored_are_refused(outputs, references, words):
    with pytest.raises((kt.InputError, TypeError), match=words):
        evaluate_outputs(outputs, references)


def test_rouge_on_ascii_is_the_librarys_own():
    outputs = ["The dog's ball, 3.5 kg_net!", "", *OUTPUTS[1:]]
    references = [["the dog has a ball of 3.5 kg"], ["x"], *zip(FIRST[1:], SECOND[1:], strict=True)]
    found, scorer = evaluate_outputs(outputs, references, rouge=True, resamples=1), RougeScorer(KINDS)
    for kind in KINDS:
        total = sum(each[kind].fmeasure for each in map(scorer.score_multi, references, outputs))
        assert found.rouge[kind] == pytest.approx(100 * total / 4)
    assert f"ROUGE-L {found.rouge['rougeL']:.2f}" in str(found)
    assert evaluate_outputs(outputs, references, resamples=1).rouge is None


@pytest.mark.parametrize(
    ("output", "reference"),
    [
        ("Собака быстро бежит домой", "собака быстро бежит туда."),
        ("कुत्ता पहाड़ी पर दौड़ता", "कुत्ता पहाड़ी पर सोता।"),
        ("الكلب يجري على التل", "الكلب يجري على العشب"),
        ("小狗在跑", "小狗在睡。"),
        ("TVがあい", "tvがある"),
        ("กินดีม", "กิน ดีน"),
        ("für große Ba\u0308ren öd", "für große Bären äd"),
    ],
)
def test_rouge_counts_the_words_of_any_script(output, reference):
    found = evaluate_outputs([output], [reference], rouge=True, resamples=1, warn=False).rouge
    assert found == pytest.approx({"rouge1": 75, "rouge2": 200 / 3, "rougeL": 75})


def test_sacrebleu_still_keeps_the_interval_in_the_private_name_ci():
    score = sacrebleu.CHRF().corpus_score(["a dog runs", "a cat"], [["a dog sits", "the cat"]], n_bootstrap=20)
    assert hasattr(score, "_ci"), "sacreBLEU's Score has lost _ci, which evaluation/scores.py reads"
    assert f"± {score._ci:.1f}" in score.format(width=1)

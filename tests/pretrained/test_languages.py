import pytest

import keras_transformer as kt
from keras_transformer.pretrained.languages import choose_language

NLLB = "ace_Arab ace_Latn arb_Arab arz_Arab deu_Latn nno_Latn nob_Latn pes_Arab kor_Hang zho_Hans zho_Hant".split()
OPUS = "cmn_Hans cmn_Hant fr fr_BE fr_CA lad_Latn pt_BR x1".split()


@pytest.mark.parametrize(
    ("offered", "codes"),
    [
        (NLLB, {"de": "deu_Latn", "de-AT": "deu_Latn", "DE": "deu_Latn", "ar": "arb_Arab", "fa": "pes_Arab"}),
        (NLLB, {"zh": "zho_Hans", "zh-TW": "zho_Hant", "no": "nob_Latn", "ko": "kor_Hang", "ace_Arab": "ace_Arab"}),
        (OPUS, {"fr": "fr", "fra": "fr", "fr-CA": "fr_CA", "pt": "pt_BR", "zh": "cmn_Hans", "x1": "x1"}),
    ],
)
def test_an_ordinary_code_finds_the_models_own(offered, codes):
    assert {code: choose_language(code, offered, "target") for code in codes} == codes


def test_a_code_that_could_mean_several_is_not_guessed():
    with pytest.raises(kt.InputError, match=r"'fr' could mean several.*fr_BE, fr_CA\.$"):
        choose_language("fr", ["de", "fr_BE", "fr_CA"], "target")

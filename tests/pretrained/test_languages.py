import pytest

import keras_transformer as kt
from keras_transformer.pretrained.languages import choose_language
from keras_transformer.support.languages import covers, related, same_language, standard

NLLB = "ace_Arab ace_Latn arb_Arab arz_Arab deu_Latn nno_Latn nob_Latn pes_Arab kor_Hang zho_Hans zho_Hant".split()
CHINESE = "cjy_Hans cmn cmn_Hans cmn_Hant gan lzh lzh_Hans nan wuu yue yue_Hans yue_Hant".split()
OPUS = "cmn_Hans cmn_Hant fr fr_BE fr_CA lad_Latn pt_BR x1".split()


@pytest.mark.parametrize(
    ("offered", "codes"),
    [
        (NLLB, {"de": "deu_Latn", "de-AT": "deu_Latn", "DE": "deu_Latn", "ar": "arb_Arab", "fa": "pes_Arab"}),
        (NLLB, {"zh": "zho_Hans", "zh-TW": "zho_Hant", "no": "nob_Latn", "ko": "kor_Hang", "ace_Arab": "ace_Arab"}),
        (OPUS, {"fr": "fr", "fra": "fr", "fr-CA": "fr_CA", "pt": "pt_BR", "zh": "cmn_Hans", "x1": "x1"}),
        (["pob", "por"], {"pt-BR": "pob", "pt_br": "pob", "pt": "por", "pt-PT": "por", "pob": "pob"}),
        (CHINESE, {"zh": "cmn_Hans", "zh-CN": "cmn_Hans", "zh-TW": "cmn_Hant", "Chinese": "cmn_Hans", "cmn": "cmn"}),
        ([*CHINESE, "zho", "zho_Hans", "zho_Hant"], {"zh": "cmn_Hans", "zh-Hant": "cmn_Hant", "yue": "yue"}),
        (["cmn", "yue"], {"zh": "cmn"}),
        (["ara", "ara_Latn", "arb", "arz"], {"ar": "ara", "ar-EG": "ara"}),
    ],
)
def test_an_ordinary_code_finds_the_models_own(offered, codes):
    assert {code: choose_language(code, offered, "target") for code in codes} == codes


def test_a_code_that_could_mean_several_is_not_guessed():
    with pytest.raises(kt.InputError, match=r"'fr' could mean several.*fr_BE, fr_CA\.$"):
        choose_language("fr", ["de", "fr_BE", "fr_CA"], "target")


def test_another_script_is_not_taken_for_the_one_asked_for():
    with pytest.raises(kt.InputError, match="no target language 'sr-Latn'"):
        choose_language("sr-Latn", ["srp_Cyrl"], "target")


def test_a_models_code_has_an_ordinary_form():
    codes = {"arb_Arab": "ar", "deu_Latn": "de", "cmn_Hant": "zh-Hant", "pob": "pt-BR", "pes_Arab": "fa"}
    assert {code: standard(code) for code in codes} == codes


def test_only_a_wider_code_covers_another():
    assert covers("de", "de-CH") and covers("zh-Hant", "zh-TW") and covers("no", "nb-NO") and related("de-CH", "deu")
    assert not (covers("de-CH", "de") or related("pt-BR", "pt-PT") or related("sr-Latn", "sr-Cyrl"))
    assert same_language("pt-BR", "por") and not same_language("x1", "x1") and not same_language(None, None)

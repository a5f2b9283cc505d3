"""mBART-25 (Liu et al. 2020) and mBART-50 (Tang et al. 2020), which put their language tokens in different places."""

from collections.abc import Mapping
from typing import Any

from keras_transformer.pretrained import bart, fairseq
from keras_transformer.pretrained.family import Request, Side, Text, added_tokens, matched_whole, two_languages
from keras_transformer.pretrained.hub import Repository
from keras_transformer.pretrained.languages import choose_language
from keras_transformer.pretrained.segmenters import read_segmenter

# In the order of their ids, which follow those of the pieces. No published file of mBART-25 need list them.
LANGUAGE_TOKENS = """
    ar_AR cs_CZ de_DE en_XX es_XX et_EE fi_FI fr_XX gu_IN hi_IN it_IT ja_XX kk_KZ ko_KR lt_LT lv_LV my_MM ne_NP nl_XX
    ro_RO ru_RU si_LK tr_TR vi_VN zh_CN af_ZA az_AZ bn_IN fa_IR he_IL hr_HR id_ID ka_GE km_KH mk_MK ml_IN mn_MN mr_IN
    pl_PL ps_AF pt_XX sv_SE sw_KE ta_IN te_IN th_TH tl_XX uk_UA ur_PK xh_ZA gl_ES sl_SI
""".split()
TOKENIZER_CLASSES = "MBart(50)?Tokenizer"

architecture, published_config = bart.architecture, bart.published_config


def text(repository: Repository, config: Mapping[str, Any], request: Request) -> Text:
    settings = repository.json("tokenizer_config.json", optional=True)
    is_50 = "50" in str(settings.get("tokenizer_class") or config.get("tokenizer_class"))
    tokens = LANGUAGE_TOKENS if is_50 else LANGUAGE_TOKENS[:25]
    segmenter, pieces = read_segmenter(repository, "sentencepiece.bpe.model")
    ids = {piece: at for at, piece in enumerate(dict.fromkeys([*fairseq.FIRST_PIECES, *pieces, *tokens, "<mask>"]))}
    words, controls = added_tokens(repository)
    controls = {token: ids[token] for token in (*tokens, "<mask>")} | controls

    offered = {token[:2]: token for token in tokens}
    languages = (
        choose_language(request.source_language, offered, "source"),
        choose_language(request.target_language, offered, "target"),
    )
    source, target = (offered[language] for language in languages)
    special = ids["<pad>"], ids["<unk>"], ids["</s>"] if is_50 else controls[target], ids["</s>"]
    added = matched_whole(repository, (word for word in words if word not in controls))
    side = Side(segmenter, ids | words, controls, special, config["vocab_size"], added)
    if is_50:
        return Text(side, side, [source], [target], languages, two_languages(languages))
    return Text(side, side, [], [], languages, two_languages(languages), source_suffix=(source,))

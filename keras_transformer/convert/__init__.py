"""Other people's formats. In: published models, by `pretrained.py`. Out: SavedModel and CTranslate2, by `export.py`."""

FORMATS = ("savedmodel", "ctranslate2")
QUANTIZATIONS = ("float32", "int8")

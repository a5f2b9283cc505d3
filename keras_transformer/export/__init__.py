"""Our models out, in the formats that servers read."""

FORMATS = ("savedmodel", "ctranslate2", "onnx", "transformers")
QUANTIZATIONS = ("float32", "int8")

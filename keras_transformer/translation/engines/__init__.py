"""What runs a translator's or a transcriber's search. The command line reads this file before Keras loads."""

OWN_ENGINE = "tensorflow"
ENGINES = (OWN_ENGINE, "xla", "onnx", "onnx-int8", "ctranslate2", "ctranslate2-int8")


def runtime_and_quantization(engine: str) -> tuple[str, str]:
    runtime, _, quantization = engine.partition("-")
    return runtime, quantization or "float32"

"""Other runtimes in place of TensorFlow."""

OWN_ENGINE = "tensorflow"
ENGINES = (OWN_ENGINE, "onnx", "onnx-int8", "ctranslate2", "ctranslate2-int8")


def runtime_and_quantization(engine: str) -> tuple[str, str]:
    runtime, _, quantization = engine.partition("-")
    return runtime, quantization or "float32"

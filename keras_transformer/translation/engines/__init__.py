"""Other runtimes in place of TensorFlow."""

OWN_ENGINE = "tensorflow"
ENGINES = (OWN_ENGINE, "ctranslate2", "ctranslate2-int8")

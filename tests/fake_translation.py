"""Stand-ins for a model, which keep tags and placeholders as a real translator does."""

import re

from keras_transformer.documents.translate_file import Translated, translate_file

KEPT = re.compile(r"(</?[gx]\d+/?>|%(?:\(\w+\))?[sd]|\{\w+\})")
HOSTILE = """</p><script>x</script> &amp; ]]> <g9> "q" 'a' \\n *b* _c_ `d` [e](f) | --> {\\an8}\n\n# 1\x01"""


def shout(text):
    return "".join(part if index % 2 else part.upper() for index, part in enumerate(KEPT.split(text)))


def hostile(text):
    return f"{text} {HOSTILE}"


class Files:
    """Translates content as a file with one ending, and keeps the texts that the model was last given."""

    def __init__(self, folder, ending):
        self.source, self.destination = folder / f"in{ending}", folder / f"out{ending}"
        self.seen = []

    def __call__(self, content, model=shout, language="de", **options):
        def translate(texts):
            self.seen += texts
            outputs = [model.get(text, text) if isinstance(model, dict) else model(text) for text in texts]
            return [each if isinstance(each, Translated) else Translated(each) for each in outputs]

        self.seen = []
        self.source.write_bytes(content if isinstance(content, bytes) else content.encode())
        translate_file(translate, self.source, self.destination, target_language=language, **options)
        result = self.destination.read_bytes()
        return result if isinstance(content, bytes) else result.decode()

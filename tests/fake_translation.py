"""Stand-ins for a model, which keep tags and placeholders as a real translator does."""

import re

from keras_transformer.documents.translate_file import Translated, translate_file

KEPT = re.compile(r"(</?[gx]\d+/?>|%(?:\(\w+\))?[sd]|\{\w+\})")
HOSTILE = """</p><script>x</script> &amp; ]]> <g9> "q" 'a' \\n *b* _c_ `d` [e](f) | --> {\\an8}\n\n# 1\x01"""


def shout(text):
    return "".join(part if index % 2 else part.upper() for index, part in enumerate(KEPT.split(text)))


def hostile(text):
    return f"{text} {HOSTILE}"


def before_and_after(text):
    """A file without what stands between « and », and with it."""
    parts = re.split("[«»]", text)
    return "".join(parts[::2]), "".join(parts)


def plain_and_shouted(text):
    """A file as it is, and with capitals between « and »."""
    parts = re.split("[«»]", text)
    return "".join(parts), "".join(shout(part) if index % 2 else part for index, part in enumerate(parts))


class Files:
    """Translates content as a file with one ending, and keeps the texts that the model was last given."""

    def __init__(self, folder, ending):
        self.source, self.destination = folder / f"in{ending}", folder / f"out{ending}"
        self.seen = []

    def __call__(self, content, model=shout, language="de", *, existing=None, **options):
        """`existing` is what the destination holds before."""
        self.source.write_bytes(content if isinstance(content, bytes) else content.encode())
        self.destination.unlink(missing_ok=True)
        if existing is not None:
            self.destination.write_bytes(existing if isinstance(existing, bytes) else existing.encode())
        result = self.again(model, language, **options)
        return result if isinstance(content, bytes) else result.decode()

    def again(self, model=shout, language="de", **options):
        """With both files as they are now."""

        def translate(texts):
            self.seen += texts
            outputs = [model.get(text, text) if isinstance(model, dict) else model(text) for text in texts]
            return [each if isinstance(each, Translated) else Translated(each) for each in outputs]

        self.seen = []
        translate_file(translate, self.source, self.destination, target_language=language, **options)
        return self.destination.read_bytes()

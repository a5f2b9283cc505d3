"""Where the server listens, and how much it takes."""

from dataclasses import dataclass

from keras_transformer.support.options import check_fields, option

KEY_VARIABLE = "KERAS_TRANSFORMER_API_KEY"


@dataclass(frozen=True, kw_only=True)
class ServerOptions:
    host: str = option("127.0.0.1", "The address to listen on. Any but loopback needs an API key.")
    port: int = option(8501, "The port. 0 takes a free one.", minimum=0, maximum=65535)
    allow_host: tuple[str, ...] = option((), "A name by which clients reach the server. Repeat it for several.")
    allow_origin: tuple[str, ...] = option((), "A site, such as https://example.org, whose pages may call the server.")
    max_queue: int = option(128, "How many short requests may wait, and how many long ones.", minimum=1)
    max_text_mb: int = option(4, "The largest request with texts or a document, in MiB.", minimum=1, maximum=64)
    max_audio_mb: int = option(64, "The largest request with recordings, in MiB.", minimum=1)

    def __post_init__(self) -> None:
        check_fields(self)

    def max_bytes(self, reads: str | None) -> int:
        """The largest request to a model that reads "text" or "audio"."""
        return (self.max_audio_mb if reads == "audio" else self.max_text_mb) << 20

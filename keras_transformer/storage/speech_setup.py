"""What a speech model stores beside its weights and its tokenizer."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class SpeechSetup:
    """The decoder reads the start token, a language's token if it has any, and then `prompt`."""

    windows: list[int]  # the seconds that it is run with. Silence fills a clip up to the shortest that holds it
    languages: dict[str, int] = field(default_factory=dict)  # each code's token
    prompt: list[int] = field(default_factory=list)
    no_timestamps: int | None = None  # the token that declines them, if it can write them. All later ids are times
    no_speech: int | None = None  # the token that it predicts in place of a language, where it finds no speech
    forbidden: list[int] = field(default_factory=list)
    forbidden_first: list[int] = field(default_factory=list)

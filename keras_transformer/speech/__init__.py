"""Speech to text: audio to features, and `Transcriber`."""

RATE = 16_000  # samples a second
OPTIONS = ("beam_size", "length_penalty", "no_repeat_ngram", "check")  # those of `DecodingOptions` that apply
BINS = 80  # of the spectrogram, unless a published model has another number

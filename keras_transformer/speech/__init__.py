"""Speech to text: audio to features, and `Transcriber`."""

RATE = 16_000  # samples a second

"""Speculative decoding: a small drafter guesses tokens, and the model checks them."""

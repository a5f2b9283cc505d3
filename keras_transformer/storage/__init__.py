"""Saved translators and speech models, in today's format."""

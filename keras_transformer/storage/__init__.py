"""Saved translators. Only `migrations.py` knows the old formats."""

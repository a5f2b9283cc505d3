"""Filtering a dirty corpus."""

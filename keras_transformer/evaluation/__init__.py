"""Scores, comparing two systems, and the report page."""

"""A vocabulary shortlist: learning one, and scoring only its pieces."""

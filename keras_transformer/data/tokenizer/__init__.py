"""Text to pieces, and pieces to ids. A piece is a word or a part of one: the unit that a model reads and writes."""

"""`Corpus`, and the readers that feed it: lines, tables, translation memories and named data sets."""

"""The ids that mean the same in every vocabulary."""

PAD, UNKNOWN, START, END = 0, 1, 2, 3

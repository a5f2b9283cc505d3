"""The rounds of a race between speech models."""

import numpy as np
from turns import TASK, take_turns

*CLIPS, LONG = np.load(TASK["recordings"]).values()
CALLS = {"each": [[clip] for clip in CLIPS], "all": [CLIPS], "long": [[LONG]]}


def take_turns_with(transcribe):
    """`transcribe(recordings, is_long)` gives their texts."""
    take_turns(lambda event: sum(len(" ".join(transcribe(each, event == "long")).split()) for each in CALLS[event]))

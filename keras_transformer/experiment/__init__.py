"""A whole training run, from settings to a saved translator. `train.py` has its stages in order."""

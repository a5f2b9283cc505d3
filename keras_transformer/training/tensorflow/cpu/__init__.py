"""All tuning for CPUs. None of it changes a result beyond rounding, so a reader can skip this folder.

`choice.py` decides whether a model takes the fast step.
"""

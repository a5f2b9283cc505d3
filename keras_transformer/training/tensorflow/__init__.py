"""What `fit` needs on TensorFlow's back end. Start with `updates.py`, then read `steps.py`."""

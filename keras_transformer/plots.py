"""Pictures of a Transformer. Each function returns a matplotlib figure. They need the extra `plots`."""

from keras_transformer.evaluation.plots import attention, masks, positions, schedule, training_curves

__all__ = ["attention", "masks", "positions", "schedule", "training_curves"]

"""How an output's length counts when outputs are ranked (section 6.1)."""

from typing import Any


def length_discount(length: Any, alpha: float) -> Any:
    """A log-probability is multiplied by this: 1 over the penalty of Wu et al. (2016). For numbers or float tensors."""
    return ((5 + length) / 6) ** -alpha

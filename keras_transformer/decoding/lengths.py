"""How long an output may be, and how its length counts when outputs are ranked (section 6.1)."""

from typing import Any

EXTRA_LENGTH = 50  # an output may be this much longer than its source


def length_discount(length: Any, alpha: float) -> Any:
    """A log-probability is multiplied by this: 1 over the penalty of Wu et al. (2016). For numbers or float tensors."""
    return ((5 + length) / 6) ** -alpha

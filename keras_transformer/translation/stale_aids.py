"""A shortlist and drafts are learnt for one set of weights, and are not saved or exported with another."""

import logging
from collections.abc import Mapping
from typing import Any

from keras_transformer.model import Transformer
from keras_transformer.translation.fingerprint import weights_fingerprint

logger = logging.getLogger(__name__)


class StaleAids:
    """`learnt_for` is the model as it was loaded with its aids. Without it, they are taken on trust."""

    def __init__(self, learnt_for: Transformer | None = None) -> None:
        self._fingerprint = None if learnt_for is None else weights_fingerprint(learnt_for).numpy()

    def drop(self, aids: dict[str, Mapping[str, Any]], model: Transformer) -> None:
        if aids and self._fingerprint and self._fingerprint != weights_fingerprint(model).numpy():
            logger.warning(f"The weights have changed, so the {' and '.join(aids)} must be learnt again.")
            aids.clear()
            self._fingerprint = None

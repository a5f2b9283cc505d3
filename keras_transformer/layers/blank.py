"""Building a model whose weights are about to be loaded. Drawing random ones would be a third of the wait."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_blank = ContextVar("blank", default=False)


@contextmanager
def blank_weights() -> Iterator[None]:
    """Within this, new projections and embeddings start as zeros."""
    token = _blank.set(True)
    try:
        yield
    finally:
        _blank.reset(token)


def unless_blank(initializer: Any) -> Any:
    return "zeros" if _blank.get() else initializer

"""Search over any step function: `step(tokens, position, state) -> (logits, state)`.

`tokens` is `[rows]`, the last token of each hypothesis, and `logits` is `[rows, vocab]`. `state` is any
nest of tensors with the rows as their first axis, which the search reorders. A scalar is left as it is.

The searches run on every back end. Under XLA, no shape in the state may change. Otherwise its other axes may grow,
and a sentence leaves the batch when it is done.
"""

import lazy_loader

# `__init__.pyi` lists the public names. The command line reads `options` without loading Keras.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

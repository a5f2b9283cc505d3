"""Sharding one model over several devices, as Megatron-LM does (Shoeybi et al. 2019)."""

from typing import Any

import keras

from keras_transformer.layers.checks import check_sizes
from keras_transformer.support.errors import InputError

DATA, MODEL = "data", "model"  # the axes of the mesh

# Patterns of variables' paths. A kernel is [inputs, outputs].
FIRST_PROJECTIONS = r"(.*/)?(\w*attention/(query|key|value)|feed_forward/(expand|gate))"
SECOND_PROJECTIONS = r"(.*/)?(\w*attention/output|feed_forward/contract)"
TABLES = r"(.*/)?(target_)?embedding/(output_)?table"


def make_layout_map(config: Any, *, shards: int) -> keras.distribution.LayoutMap:
    """For `keras.distribution.ModelParallel`, on JAX: it shards the heads, the feed-forward networks and the table.

    The optimizer's state is sharded in the same way.

    Args:
        config: The model's `TransformerConfig`.
        shards: The devices that share one copy of the model. If there are more, the copies divide each batch.
    """
    if keras.backend.backend() != "jax":
        raise InputError("Sharding a model needs the JAX back end. Set KERAS_BACKEND=jax.")
    check_sizes(shards=shards)
    devices = keras.distribution.list_devices()
    sizes = {"the number of devices": len(devices)}
    sizes |= {name: getattr(config, name) for name in ("num_heads", "num_key_value_heads", "d_ff", "d_model")}
    for name, size in sizes.items():
        if size is not None and size % shards:
            raise InputError(f"shards={shards} must divide {name}, which is {size}. Change one of them.")

    mesh = keras.distribution.DeviceMesh((len(devices) // shards, shards), (DATA, MODEL), devices)
    layouts = keras.distribution.LayoutMap(mesh)
    # The first projection of a pair is split by its outputs, and the second by its inputs. So a device needs only
    # its own heads or hidden units, and the pair ends with one sum over the devices.
    layouts[f"{FIRST_PROJECTIONS}/kernel$"] = (None, MODEL)
    layouts[f"{FIRST_PROJECTIONS}/bias$"] = (MODEL,)
    layouts[f"{SECOND_PROJECTIONS}/kernel$"] = (MODEL, None)
    # A table split by its rows splits the logits too. JAX takes only equal shards, so otherwise the columns are split.
    vocab_sizes = config.vocab_size, config.target_vocab_size or config.vocab_size
    by_rows = all(size % shards == 0 for size in vocab_sizes)
    layouts[f"{TABLES}$"] = (MODEL, None) if by_rows else (None, MODEL)
    return layouts

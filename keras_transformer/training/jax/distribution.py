"""Keeping a model, its optimizer and its batches on one mesh of devices, inside or outside the strategy's scope."""

import copy
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import keras
from jax.sharding import NamedSharding, PartitionSpec

logger = logging.getLogger(__name__)


def distribution_of(model: keras.Model) -> Any:
    """The current `keras.distribution`, or else one over the mesh that the weights are on, or None."""
    current = keras.distribution.distribution()
    if current is not None or not model.weights:
        return current
    sharding = model.weights[0].value.sharding
    if not isinstance(sharding, NamedSharding):
        return None
    devices = sharding.mesh.devices
    mesh = keras.distribution.DeviceMesh(devices.shape, sharding.mesh.axis_names, devices)
    # An empty map will do, as an optimizer's variables take the layouts of their weights.
    return keras.distribution.ModelParallel(layout_map=keras.distribution.LayoutMap(mesh))


@contextmanager
def distributing(distribution: Any) -> Iterator[None]:
    """The scope of `distribution`, or of no distribution for None. Within it, a batch may have any number of rows."""
    outer = keras.distribution.distribution()
    keras.distribution.set_distribution(None if distribution is None else _taking_any_batch(distribution))
    try:
        yield
    finally:
        keras.distribution.set_distribution(outer)


def _taking_any_batch(distribution: Any) -> Any:
    """JAX cannot place rows that the devices do not divide evenly. Each device then gets all of them."""
    if jax.process_count() > 1:  # each process then sees only its own rows
        return distribution
    replicas = _replicas(distribution)

    def get_data_layout(shape: Sequence[int]) -> keras.distribution.TensorLayout:
        if shape[0] % replicas == 0:
            return distribution.get_data_layout(shape)
        return keras.distribution.TensorLayout([None] * len(shape), distribution.device_mesh)

    lenient = copy.copy(distribution)
    lenient.get_data_layout = get_data_layout
    return lenient


def split_rows(data: Any, distribution: Any) -> Any:
    """Give each replica its share of the rows. Keras has, unless `train_on_batch` was called outside the scope."""
    if distribution is None or _rows(data) % _replicas(distribution):
        return data
    by_rows = NamedSharding(_mesh(distribution), PartitionSpec(distribution.batch_dim_name))
    return jax.lax.with_sharding_constraint(data, by_rows)


def warn_if_rows_do_not_divide(data: Any, distribution: Any) -> None:
    if distribution is not None and _rows(data) % _replicas(distribution):
        logger.warning(
            f"{_replicas(distribution)} devices cannot divide a batch of {_rows(data)} rows, so each computes all of "
            "it. For speed, make the batch size a multiple of the devices."
        )


def move_to_mesh(variables: Sequence[keras.Variable], distribution: Any) -> None:
    """Copy to every device each variable that was made outside the scope, such as an optimizer's count of steps."""
    if distribution is None:
        return
    replicated = NamedSharding(_mesh(distribution), PartitionSpec())
    for variable in variables:
        if not isinstance(variable.value.sharding, NamedSharding):
            variable.assign(jax.device_put(variable.value, replicated))


def _mesh(distribution: Any) -> jax.sharding.Mesh:
    return distribution.device_mesh.backend_mesh


def _replicas(distribution: Any) -> int:
    return _mesh(distribution).shape[distribution.batch_dim_name]


def _rows(data: Any) -> int:
    return len(jax.tree.leaves(data)[0])

"""The figures that `keras_transformer.plots` offers."""

import csv
import io
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from keras import ops

from keras_transformer.evaluation.attention import Attention
from keras_transformer.layers.masks import causal_mask, padding_mask
from keras_transformer.layers.positions import sinusoids
from keras_transformer.support.errors import InputError
from keras_transformer.support.files import PathLike
from keras_transformer.support.lines import read_lines

try:
    from matplotlib.figure import Figure
except ImportError:
    raise ImportError('Plots need matplotlib. In the checkout, run: pip install ".[plots]"') from None


class _Figure(Figure):
    """Shows in a notebook without pyplot, which would keep every figure alive."""

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()


def _grid(rows: int, columns: int, size: tuple[float, float], **options: Any) -> tuple[Figure, Any]:
    figure = _Figure(figsize=size, layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def attention(weights: Attention, *, kind: str = "cross", layer: int | None = None) -> Figure:
    """A panel for each layer and head of `Translator.attention`. Each row of a panel sums to 1.

    Args:
        kind: "cross", "encoder" or "decoder".
        layer: Show only this one, counted from 1.
    """
    queries, keys, values = weights.labelled(kind)
    if layer is not None and not 1 <= layer <= len(values):
        raise InputError(f"There is no layer {layer}. Choose from 1 to {len(values)}.")
    layers, heads = [layer] if layer else range(1, len(values) + 1), values.shape[1]
    width, height = (min(max(0.17 * len(pieces), 1.5), 8) for pieces in (keys, queries))
    figure, axes = _grid(
        len(layers), heads, (2 + heads * width, 1.3 + len(layers) * (height + 0.3)), sharex=True, sharey=True
    )
    for number, row in zip(layers, axes, strict=True):
        for head, panel in enumerate(row):
            image = panel.imshow(values[number - 1, head], vmin=0, vmax=1, cmap="Blues", aspect="auto")
            panel.set_title(f"layer {number}, head {head + 1}", fontsize=9)
            # Without parse_math=False, "$x$" would be typeset.
            panel.set_xticks(range(len(keys)), keys, rotation=90, fontsize=8, parse_math=False)
            panel.set_yticks(range(len(queries)), queries, fontsize=8, parse_math=False)
    figure.colorbar(image, ax=axes, label=f"{kind} attention", aspect=20 * len(layers))
    return figure


def positions(length: int = 100, d_model: int = 128) -> Figure:
    """The table of sinusoids."""
    figure, ((panel,),) = _grid(1, 1, (7, 3.5))
    image = panel.imshow(ops.convert_to_numpy(sinusoids(length, d_model)), cmap="RdBu", aspect="auto", vmin=-1, vmax=1)
    panel.set(xlabel="feature", ylabel="position", title="Positional encoding")
    figure.colorbar(image)
    return figure


def masks(ids: Sequence[int]) -> Figure:
    """The padding mask of one row of ids, its causal mask, and both together."""
    causal = ops.convert_to_numpy(causal_mask(len(ids), len(ids)))[0]
    padding = np.broadcast_to(ops.convert_to_numpy(padding_mask(np.not_equal([ids], 0)))[0], causal.shape)
    figure, (axes,) = _grid(1, 3, (8, 3.2), sharey=True)
    for panel, (title, mask) in zip(
        axes, {"padding": padding, "causal": causal, "both": padding & causal}.items(), strict=True
    ):
        panel.imshow(mask, vmin=0, vmax=1.3, cmap="Blues", aspect="auto")
        panel.set(title=title, xlabel="key")
        panel.locator_params(integer=True)
    axes[0].set_ylabel("query")
    figure.suptitle("A query may see the dark keys")
    return figure


def schedule(rate: Callable[[Any], Any], steps: int) -> Figure:
    """A learning-rate schedule over its first `steps` updates."""
    figure, ((panel,),) = _grid(1, 1, (6, 3))
    counts = np.unique(np.linspace(0, steps - 1, 400).astype("int32"))
    panel.plot(counts + 1, [float(rate(count)) for count in counts])
    panel.set(xlabel="update", ylabel="learning rate", ylim=0)
    return figure


def training_curves(history: Any, *others: Any) -> Figure:
    """A panel for each metric, of what `train` or `model.fit` returned, or of a run's folder or `log.csv`.

    To compare runs, pass several, or a list of them, or a dict from their names to them.
    """
    runs = _named_runs(history, others)
    curves = {label: _curves(run) for label, run in runs.items()}
    if not curves or not all(curves.values()):
        raise InputError("There is nothing to plot. Pass what train or model.fit returned, or a run's folder.")
    by_step = {isinstance(run, str | os.PathLike) for run in runs.values()}
    if len(by_step) > 1:
        raise InputError("A run of train is logged by step, and one of model.fit by epoch. Plot them apart.")
    names = list(dict.fromkeys(key.removeprefix("val_") for each in curves.values() for key in each))
    columns = min(len(names), 3)
    rows = -(-len(names) // columns)
    figure, axes = _grid(rows, columns, (3.4 * columns, 2.8 * rows))
    for panel in axes.flat[len(names) :]:
        panel.remove()
    for name, panel in zip(names, axes.flat, strict=False):
        labels = []
        for number, (run, each) in enumerate(curves.items()):
            for side, (label, key) in enumerate([("training", name), ("validation", f"val_{name}")]):
                if points := each.get(key):
                    style = f"C{number % 10}.{'-' if side else ':'}" if len(runs) > 1 else f"C{side}.-"
                    panel.plot(list(points), list(points.values()), style)
                    labels.append(f"{run}, {label}" if len(runs) > 1 else label)
        panel.set_title(name, parse_math=False)
        panel.set(xlabel="step" if any(by_step) else "epoch", yscale="log" if name == "perplexity" else "linear")
        panel.locator_params(axis="x", integer=True, nbins=5)
        # Given to `legend`, a name that starts with "_" could be left out.
        for text, label in zip(panel.legend(["?"] * len(labels)).get_texts(), labels, strict=True):
            text.set(text=label, parse_math=False)
    return figure


def _named_runs(first: Any, others: Sequence[Any]) -> dict[str, Any]:
    """Each run as a path, or as lists of values by metric."""

    def logs(run: Any) -> Any:
        return getattr(run, "folder", getattr(run, "history", run)) or {}

    if isinstance(first, Mapping) and not others and all(np.ndim(each) == 0 for each in first.values()):
        return {str(name): logs(run) for name, run in first.items()}
    runs = list(map(logs, [*(first if isinstance(first, list | tuple) else [first]), *others]))
    names = [
        Path(str(run).removesuffix("log.csv")).resolve().name if isinstance(run, str | os.PathLike) else "run"
        for run in runs
    ]
    if len(set(names)) < len(names):
        names = [f"{name} {number}" for number, name in enumerate(names, start=1)]
    return dict(zip(names, runs, strict=True))


def _curves(run: Any) -> dict[str, Mapping[int, float]]:
    is_path = isinstance(run, str | os.PathLike)
    curves = _read_log(run) if is_path else {name: dict(enumerate(values, start=1)) for name, values in run.items()}
    return {name: points for name, points in curves.items() if points}


def _read_log(path: PathLike) -> Mapping[str, Mapping[int, float]]:
    if os.path.isdir(path):
        path = os.path.join(path, "log.csv")
    lines = list(read_lines(path))
    try:
        rows = list(csv.DictReader(lines))
        names = [name for name in (rows[0] if rows else ()) if name not in ("step", "epoch")]
        return {name: {int(row["step"]): float(row[name]) for row in rows if row[name]} for name in names}
    except (KeyError, ValueError, TypeError, csv.Error):
        raise InputError(f"{path} is not a log.csv as `train` writes it. Pass that file, unchanged.") from None

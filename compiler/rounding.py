"""Rounds weights to int8 so that the layer's sums, and not each weight, come out closest."""

import numpy as np

from .graph import FloatLayer
from .reference import patches

_FEW_WEIGHTS = 32
_MOST_INPUTS = 2400
_WINDOWS = 4096
_WINDOW_VALUES = 1 << 19
"""Small windows are cheap, so more of them are sampled."""

_FIT_DAMPING = 2
_ROUNDING_DAMPING = 0.02
"""As shares of the inputs' mean variance."""


def weight_steps(weights: np.ndarray, *, quantised: bool) -> np.ndarray:
    """The step of each channel's int8 weights.

    Few weights, as in an Add or a depthwise kernel, often fit a coarser grid much more closely.
    Weights that were ``quantised`` before fit their own grid exactly.
    """
    rows = np.moveaxis(weights, 1, 0).reshape(weights.shape[1], -1)
    largest = np.maximum(np.abs(rows).max(axis=1), 1e-30)
    many = rows.shape[1] > _FEW_WEIGHTS
    if many and not quantised:
        return largest / 127
    tops = np.arange(127, 63, -1)[:, None, None]
    unit = rows[:, :: max(rows.shape[1] // _FEW_WEIGHTS, 1)] / largest[:, None]
    errors = np.square(np.rint(unit * tops) / tops - unit).sum(axis=2).round(10)
    best = tops.ravel()[errors.argmin(axis=0)]
    return largest / np.where(many & (errors.min(axis=0) > 0), 127, best)


def round_weights(
    layer: FloatLayer,
    weights: np.ndarray,
    source: np.ndarray,
    pad: np.ndarray,
    float_sums: np.ndarray,
    sum_step: np.ndarray,
) -> np.ndarray:
    """``weights`` are in steps. They are first fitted to give the float sums from stored inputs.

    Then inputs that move together let later weights make up for the rounding of earlier ones.
    That is the error feedback of GPTQ (Frantar and others, 2022).
    """
    count, groups = weights[0, 0].size, layer.groups
    available = len(source) * layer.sum_size[0] * layer.sum_size[1]
    if layer.encoding or not layer.macs or not 1 < count <= min(_MOST_INPUTS, available // 2):
        return np.rint(weights).astype(np.int8)

    windows = patches(source, layer.window, layer.sum_size, pad, layer.spread)
    taken = min(available, max(_WINDOWS, _WINDOW_VALUES // (count * groups)))
    chosen = np.random.default_rng(0).choice(available, taken, replace=False)
    picks = np.unravel_index(chosen, windows.shape[:3])

    def centred(values: np.ndarray) -> np.ndarray:
        """Group, value, window."""
        grouped = values.reshape(len(values), -1, groups, values.shape[-1] // groups)
        flat = (
            grouped.transpose(2, 1, 3, 0)
            .astype(np.float32, order="C")
            .reshape(groups, -1, len(values))
        )
        return flat - flat.mean(axis=2, keepdims=True)

    inputs, wanted = centred(windows[picks]), weights.reshape(groups, -1, count).transpose(0, 2, 1)
    covariance = (inputs @ inputs.mT).astype(np.float64)
    variance = np.einsum("gii->g", covariance)[:, None, None] / count

    def damped(share: float) -> np.ndarray:
        """The second term is about what rounding the inputs adds."""
        return covariance + np.eye(count) * (share * variance + taken / 10)

    missing = centred(float_sums[picks] / sum_step) - wanted.mT @ inputs
    change = np.linalg.solve(damped(_FIT_DAMPING), inputs @ missing.mT)
    wanted = wanted + change.astype(np.float32)
    # The liveliest inputs are rounded first, while there are most others to make up for them.
    order = np.argsort(np.einsum("gii->i", covariance), kind="stable")
    wanted = wanted[:, order]
    # With the covariance as L D L^T, column i of L says how much of each error input i can undo.
    factor = np.linalg.cholesky(damped(_ROUNDING_DAMPING)[:, order[:, None], order])
    factor = (factor / np.einsum("gii->gi", factor)[:, None]).mT.astype(np.float32, order="C")

    rounded, errors = np.zeros(wanted.shape, np.float32), np.zeros(wanted.shape, np.float32)
    for index in reversed(range(count)):
        undone = factor[:, index, None, index + 1 :] @ errors[:, index + 1 :]
        rounded[:, index] = np.rint(wanted[:, index] + undone[:, 0]).clip(-127, 127)
        errors[:, index] = wanted[:, index] - rounded[:, index]
    return rounded[:, np.argsort(order)].mT.reshape(weights.shape).astype(np.int8)

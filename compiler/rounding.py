"""Rounds weights to int8 so that the layer's sums, and not each weight, come out closest."""

import numpy as np

from .graph import FloatLayer
from .reference import patches

_FEW_WEIGHTS = 32
_MOST_INPUTS = 1200
_WINDOWS = 4096
_DAMPING = 0.02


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
    layer: FloatLayer, weights: np.ndarray, source: np.ndarray, pad: np.ndarray
) -> np.ndarray:
    """``weights`` are in steps. Inputs that move together let later weights make up for earlier.

    This is the error feedback of GPTQ (Frantar and others, 2022).
    """
    count = weights[0, 0].size
    available = len(source) * layer.sum_size[0] * layer.sum_size[1]
    if (
        layer.groups > 1
        or layer.encoding
        or not layer.macs
        or not 1 < count <= min(_MOST_INPUTS, available // 4)
    ):
        return np.rint(weights).astype(np.int8)

    windows = patches(source, layer.window, layer.sum_size, pad, layer.spread)
    picks = np.random.default_rng(0).choice(available, min(available, _WINDOWS), replace=False)
    inputs = windows[np.unravel_index(picks, windows.shape[:3])].reshape(-1, count)
    centred = inputs - inputs.mean(axis=0, dtype=np.float32)
    covariance = (centred.T @ centred).astype(np.float64)
    covariance += np.eye(count) * (_DAMPING * covariance.diagonal().mean() + 1)
    # With the covariance as L D L^T, column i of L says how much of each error input i can undo.
    factor = np.linalg.cholesky(covariance)
    factor /= factor.diagonal().copy()

    wanted = weights.reshape(-1, count).T
    rounded, errors = np.zeros_like(wanted), np.zeros_like(wanted)
    for index in reversed(range(count)):
        target = wanted[index] + factor[index + 1 :, index] @ errors[index + 1 :]
        rounded[index] = np.rint(target).clip(-127, 127)
        errors[index] = wanted[index] - rounded[index]
    return rounded.T.reshape(weights.shape).astype(np.int8)

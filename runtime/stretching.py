"""Makes a picture the size and the colours of a model's input."""

import math
from functools import cache

import cv2
import numpy as np

from cnnc.compiler.maps import Map

_LONGEST_PERIOD = 32


def fit(picture: np.ndarray, map: Map, *, bgr: bool) -> np.ndarray:
    """An RGB or grey picture stretched to the map, with the map's channels."""
    if picture.shape[2:] == (3,) and map.channels == 1:
        picture = _grey(picture)
    if picture.shape[:2] != map.size:
        picture = _resized(picture, *map.size)
    channels = picture.reshape(*map.size, -1)[:, :, :: -1 if bgr else 1]
    if channels.shape != map.shape:
        channels = np.broadcast_to(channels, map.shape)
    return np.ascontiguousarray(channels)


def _grey(picture: np.ndarray) -> np.ndarray:
    """In strips, as OpenCV gives a larger one to threads, which then spin for longer than this."""
    strips = np.array_split(picture, min(picture.size // (3 << 16) + 1, len(picture)))
    return np.concatenate([cv2.cvtColor(strip, cv2.COLOR_RGB2GRAY) for strip in strips])


def _resized(picture: np.ndarray, height: int, width: int) -> np.ndarray:
    """By area. Where the weights soon repeat, matrices shrink by a fraction twice as fast."""
    rows, columns = picture.shape[:2]
    down, across = math.gcd(rows, height), math.gcd(columns, width)
    shrinks = rows > height and columns > width and (rows % height or columns % width)
    if picture.ndim > 2 or not shrinks or max(rows // down, columns // across) > _LONGEST_PERIOD:
        return cv2.resize(picture, (width, height), interpolation=cv2.INTER_AREA)
    bands = picture.reshape(down, -1, columns).astype(np.float32)
    lower = _shares(rows // down, height // down).T @ bands
    means = lower.reshape(down, -1, columns // across) @ _shares(columns // across, width // across)
    return cv2.convertScaleAbs(means.reshape(height, width))


@cache
def _shares(before: int, after: int) -> np.ndarray:
    """How much of each new pixel each old one covers."""
    new = np.arange(before * after).reshape(before, after) // before
    return np.array([np.bincount(row, minlength=after) for row in new], np.float32) / before

"""Brings the operands of a sum or a product to maps of one shape and order."""

import numpy as np

from ..graph import Window
from ..maps import View, channels_last
from .layout import single, whole
from .node import Data, Node, Unsupported


def _same_order(views: list[View]) -> bool:
    first = views[0]
    return all(
        v.map.shape == first.map.shape and np.array_equal(v.index.ravel(), first.index.ravel())
        for v in views
    )


def _repeated(node: Node, part: Data, like: View) -> View:
    """A copy with a stride of zero along the axes that the part lacks."""
    view = part if isinstance(part, View) else single(node, part)
    source, target = view.map, like.map
    wanted = np.broadcast_to(view.index, node.result.shape).ravel()
    fits = all(have in (1, need) for have, need in zip(source.shape, target.shape, strict=True))
    if not fits or not np.array_equal(
        np.broadcast_to(channels_last(source), (1, *target.shape)).ravel()[like.index.ravel()],
        wanted,
    ):
        raise Unsupported("its inputs differ in shape or order")
    window = Window(
        strides=(int(source.height == target.height), int(source.width == target.width))
    )
    fields = {"window": window, "kinds": ("Expand",)}
    if source.channels == target.channels:
        return View(node.by_channel((source,), target.size, **fields), like.index)
    ones = np.ones((1, target.channels, 1, 1, 1))
    return View(node.layer((source,), target.size, ones, **fields), like.index)


def aligned(node: Node, parts: list[Data]) -> list[View]:
    def is_full(part: Data) -> bool:
        held = part.map.elements if isinstance(part, View) else part.index.size
        return min(held, part.index.size) == node.result.size

    if len(parts) == 1:
        return [single(node, parts[0])]
    full = [single(node, part) for part in parts if is_full(part)]
    if full and not _same_order(full):
        full = [whole(node, view) for view in full]
    if not full or not _same_order(full):
        raise Unsupported("its inputs differ in shape or order")
    ready = iter(full)
    return [next(ready) if is_full(part) else _repeated(node, part, full[0]) for part in parts]

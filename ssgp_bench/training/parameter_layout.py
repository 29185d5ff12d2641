"""Named blocks of one parameter vector."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike


class ParameterLayout:
    """The slice of each named block, in the order of `shapes`. Each block starts at a multiple of `alignment`."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]], alignment: int = 1) -> None:
        self.shapes = dict(shapes)
        self.slices: dict[str, slice] = {}
        self.size = 0
        for name, shape in self.shapes.items():
            self.slices[name] = slice(self.size, self.size + math.prod(shape))
            self.size += -(-math.prod(shape) // alignment) * alignment

    def unpack(self, vector: np.ndarray) -> dict[str, np.ndarray]:
        """A writable view (..., *shape) of each block of `vector` (..., size)."""
        return {
            name: vector[..., self.slices[name]].reshape(vector.shape[:-1] + shape, copy=False)
            for name, shape in self.shapes.items()
        }

    def pack(self, blocks: Mapping[str, ArrayLike]) -> np.ndarray:
        """The vector (size,) with `blocks` broadcast to their shapes, and zero in the blocks that are not given."""
        vector = np.zeros(self.size)
        views = self.unpack(vector)
        for name, values in blocks.items():
            views[name][...] = values
        return vector

"""Deterministic quadrature nodes for the spectrum of a mode family.

Saved models store only the number of nodes, so a change to this module needs a new format version.
"""

import itertools
import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import betaincinv, gammaincinv

# Radii are quantiles of a normal distribution with this s.d., by dimension. It exceeds that of the spectrum, because
# low-noise data resolve its tail; in more dimensions the tail would otherwise take most of the nodes.
PROPOSAL_STDS = (2.8, 2.2, 1.8)
# The steps of a Kronecker sequence: the golden ratio, then square roots of primes.
KRONECKER_STEPS = np.array([(1 + 5**0.5) / 2, *np.sqrt([2, 3, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43])])


@dataclass(frozen=True)
class SpectralNodes:
    """K nodes for D inputs, in units of the inverse length scales.

    Attributes:
        radii: (K,), the norm of the continuous part of each frequency.
        log_weights: (K,), the logarithms of the weights for the Lebesgue measure.
        tangents: (K, D), the direction of the continuous part.
        normals: (equations, K, D), the unit directions along which the equations are solved.
        lattice_indices: (K, lattice axes), non-negative integers.
    """

    radii: np.ndarray
    log_weights: np.ndarray
    tangents: np.ndarray
    normals: np.ndarray
    lattice_indices: np.ndarray


@lru_cache(maxsize=256)
def build_nodes(
    dimension: int, solved_axes: tuple[tuple[int, ...], ...], lattice_axes: tuple[int, ...], node_count: int, seed: int
) -> SpectralNodes:
    """About `node_count` nodes. Frequencies cover a half-space, since −ω gives the conjugate functions.

    `solved_axes` holds the axes that span the normals of each equation. `seed` shifts the sequence.
    """
    tangent_axes = [axis for axis in range(dimension) if axis not in [*lattice_axes, *(a[0] for a in solved_axes)]]
    tangent_count, lattice_count = len(tangent_axes), len(lattice_axes)
    lattice_share = lattice_count / max(lattice_count + tangent_count, 1)
    lattice_indices = _list_lattice_indices(lattice_count, round(node_count**lattice_share))
    count = max(node_count // len(lattice_indices), 1) if tangent_count else 1

    indices = np.arange(count) + seed * count
    coordinates = iter((0.5 + KRONECKER_STEPS[:, None] * indices) % 1)
    radii, log_weights, tangents = np.zeros(count), np.zeros(count), np.zeros((count, dimension))
    normals = np.zeros((len(solved_axes), count, dimension))
    for normal, axes in zip(normals, solved_axes, strict=True):
        normal[:, axes] = _map_to_hemisphere([next(coordinates) for _ in axes[1:]], count)
    if tangent_count:
        std = PROPOSAL_STDS[min(tangent_count, len(PROPOSAL_STDS)) - 1]
        quantiles = (np.arange(count) + 0.25 + (0.25 + seed * KRONECKER_STEPS[0] / 2) % 0.5) / count
        radii = std * np.sqrt(2 * gammaincinv(tangent_count / 2, quantiles))
        log_weights = (radii / std) ** 2 / 2
        tangents[:, tangent_axes] = _map_to_hemisphere([next(coordinates) for _ in tangent_axes[1:]], count)
        for normal, axes in zip(normals, solved_axes, strict=True):
            # The Householder reflection that maps the group's first axis to ±normal keeps the tangent perpendicular.
            mirror = normal + np.where(normal[:, [axes[0]]] < 0, -1, 1) * np.eye(dimension)[axes[0]]
            tangents -= 2 * mirror * ((mirror * tangents).sum(1) / (mirror**2).sum(1))[:, None]
    repeated = np.tile(np.arange(count), len(lattice_indices))
    return SpectralNodes(
        radii[repeated],
        log_weights[repeated],
        tangents[repeated],
        normals[:, repeated],
        lattice_indices.repeat(count, axis=0),
    )


def _list_lattice_indices(dimension: int, count: int) -> np.ndarray:
    """(count, dimension): the non-negative integer vectors of smallest norm."""
    side = math.ceil(count ** (1 / max(dimension, 1)) * max(dimension, 1) ** 0.5)
    indices = np.array(list(itertools.product(range(side), repeat=dimension)), dtype=float)
    return indices[np.argsort((indices**2).sum(1), kind="stable")[:count]]


def _map_to_hemisphere(coordinates: list[np.ndarray], count: int) -> np.ndarray:
    """The area-preserving image (count, k + 1), on half of the unit sphere, of k uniform `coordinates`."""
    if not coordinates:
        return np.ones((count, 1))
    if len(coordinates) == 1:
        return np.column_stack([np.cos(np.pi * coordinates[0]), np.sin(np.pi * coordinates[0])])
    height = 2 * betaincinv(len(coordinates) / 2, len(coordinates) / 2, coordinates[0])[:, None] - 1
    return np.hstack([height, np.sqrt(1 - height**2) * _map_to_hemisphere(coordinates[1:], count)])

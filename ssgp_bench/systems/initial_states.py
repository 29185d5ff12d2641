"""Sampling of initial states."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ssgp_bench.errors import InputError
from ssgp_bench.systems.definition import parse_range

type EnergyFunction = Callable[[np.ndarray], np.ndarray]

_MAX_REJECTED_BATCHES = 200  # consecutive batches without an accepted state, before a range counts as unreachable
_RAY_DISTANCES = np.concatenate([[0], np.geomspace(1e-6, 1e6, 1200)])  # the grid that brackets a ray's first crossing
_BISECTION_STEPS = 50  # to double precision
# Proposals per batch. They fix the random stream, so changing one changes the generated data.
_BOX_BATCH_SIZE, _RADIUS_BATCH_SIZE, _RAY_BATCH_SIZE = 1024, 32, 8


@dataclass(frozen=True)
class InitialStateSampler:
    """One of three distributions.

    - A range for every coordinate: uniform in that box, and with `energy` over the part of it in that range.
    - `radius`: uniform in the range, in the direction of a point uniform in the cube.
    - `energy` alone: uniform in the range, where a uniformly drawn ray from the origin first reaches it.
    """

    dimension: int
    compute_energy: EnergyFunction
    box: np.ndarray | None  # (D, 2)
    radius_range: tuple[float, float] | None
    energy_range: tuple[float, float] | None

    @classmethod
    def from_config(cls, content: Any, names: Sequence[str], compute_energy: EnergyFunction) -> Self:
        """From the value of `starts`, for a state with the coordinates `names`."""
        valid_key_sets = [{"radius"}, {"energy"}, set(names), {*names, "energy"}]
        if not isinstance(content, Mapping) or set(content) not in valid_key_sets:
            raise InputError(
                f"`starts` must give a range for `energy`, for `radius`, or for each of {', '.join(names)} "
                f"(with `energy` or without), not {content!r}"
            )
        ranges = {key: parse_range(f"starts.{key}", value) for key, value in content.items()}
        box = np.array([ranges[name] for name in names]) if names[0] in ranges else None
        return cls(len(names), compute_energy, box, ranges.get("radius"), ranges.get("energy"))

    def draw_states(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """States (count, D) of finite energy, by rejection sampling."""
        accepted, rejected_batches = np.empty((0, self.dimension)), 0
        while len(accepted) < count:
            proposals = self._propose_states(rng)
            accepted = np.concatenate([accepted, proposals[np.isfinite(self.compute_energy(proposals))]])
            rejected_batches = 0 if len(proposals) and len(accepted) else rejected_batches + 1
            if rejected_batches == _MAX_REJECTED_BATCHES:
                raise InputError(self._describe_unreachable_range(rng))
        return accepted[:count]

    def _propose_states(self, rng: np.random.Generator) -> np.ndarray:
        if self.box is not None:
            states = rng.uniform(self.box[:, 0], self.box[:, 1], (_BOX_BATCH_SIZE, self.dimension))
            low, high = self.energy_range or (-np.inf, np.inf)
            energies = self.compute_energy(states)
            return states[(low <= energies) & (energies <= high)]
        if self.radius_range is not None:
            directions = _normalise_rows(rng.uniform(-1, 1, (_RADIUS_BATCH_SIZE, self.dimension)))
            return directions * rng.uniform(*self.radius_range, (_RADIUS_BATCH_SIZE, 1))
        assert self.energy_range is not None
        directions = _normalise_rows(rng.normal(size=(_RAY_BATCH_SIZE, self.dimension)))
        return _find_first_crossings(self.compute_energy, directions, rng.uniform(*self.energy_range, _RAY_BATCH_SIZE))

    def _describe_unreachable_range(self, rng: np.random.Generator) -> str:
        if self.box is not None:
            region = "in the box of `starts`"
            states = rng.uniform(self.box[:, 0], self.box[:, 1], (4096, self.dimension))
        else:
            region, states = "around the origin", _RAY_DISTANCES[:, None, None] * rng.normal(size=(32, self.dimension))
        energies = self.compute_energy(states)
        energies = energies[np.isfinite(energies)]
        if self.energy_range is None or not len(energies):
            return "the energy overflows or is undefined at every state of `starts`"
        span = f"{energies.min():.3g} to {energies.max():.3g}"
        return f"starts.energy {list(self.energy_range)} cannot be reached: {region} the energy ranges from {span}"


def _normalise_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _find_first_crossings(compute_energy: EnergyFunction, directions: np.ndarray, energies: np.ndarray) -> np.ndarray:
    """The first state on each ray `directions` (B, D) with its energy (B,), by bisection. Other rays are dropped."""
    signs = np.sign(compute_energy(_RAY_DISTANCES[:, None, None] * directions) - energies)
    crossing_mask = signs[:-1] * signs[1:] < 0
    indices = crossing_mask.argmax(axis=0)
    lower, upper = _RAY_DISTANCES[indices], _RAY_DISTANCES[indices + 1]
    lower_signs = signs[indices, np.arange(len(energies))]
    if crossing_mask.any():
        for _ in range(_BISECTION_STEPS):
            midpoint = (lower + upper) / 2
            is_before = np.sign(compute_energy(midpoint[:, None] * directions) - energies) == lower_signs
            lower, upper = np.where(is_before, midpoint, lower), np.where(is_before, upper, midpoint)
    return (upper[:, None] * directions)[crossing_mask.any(axis=0)]

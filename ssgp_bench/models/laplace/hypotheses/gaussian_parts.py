"""Gaussian process priors on the energy, as fixed Fourier features whose variances the hyperparameters set.

Frequencies refer to standardised coordinates, in which the data span −2 to 2, so the prior has no units.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement, product

import numpy as np
lazy from scipy.special import gammaln

from ssgp_bench.dynamics.terms import BasisFunction, Role, Term, make_monomial

_GRID_SPACING = 0.55  # the features repeat after about three times the span of the data
_RANDOM_FREQUENCY_COUNT = 150  # in three dimensions and more, where a grid would be too large
_MAX_FREQUENCIES = {"potential": (16.0, 4.5), "kinetic": (6.0, 3.0), "inertia": (4.0, 3.0), "coupling": (0.0, 3.6)}
_MIXTURE_WIDTHS = np.array([0.3, 0.6, 1.2])  # random frequencies from this mixture serve the length scales between
_LENGTH_SCALES = (0.15, 1.5, 8.0)  # the least, the initial and the largest
_SERIES_DEGREES = range(1, 7)  # of the Taylor kernels, which extrapolate growth where stationary ones level off
_MAX_PEAK = 12.0
_LOG_VARIANCE_RANGE = (-25.0, 12.0)  # about the log of the squared typical energy


@dataclass(frozen=True, eq=False)
class KernelComponent:
    """One summand of the kernel. Its hyperparameters are the log variance, log length scales and a spectral peak."""

    name: str
    indices: np.ndarray  # (F,): of its weights in θ
    squared_frequencies: np.ndarray  # (F, axes)
    log_volumes: np.ndarray  # (F,): of the cell of frequency space that each feature represents
    is_even: np.ndarray  # (F,)
    log_energy_variance: float
    unit_variances: np.ndarray | float = 1.0  # (F,): of a weight that gives its feature a size of 1 on the data

    @property
    def has_peak(self) -> bool:
        """Whether the spectrum may peak away from zero, as that of a periodic potential does."""
        return self.name == "potential"

    @property
    def depends_on_momenta(self) -> bool:
        return self.name not in ("potential", "position series")

    def get_initial_hyperparameters(self) -> np.ndarray:
        log_variance = self.log_energy_variance - (0 if self.name == "potential" else 4)
        return np.r_[
            log_variance, [np.log(_LENGTH_SCALES[1])] * self.squared_frequencies.shape[1], [0.5] * self.has_peak
        ]

    def get_bounds(self) -> list[tuple[float, float]]:
        low, high = self.log_energy_variance + np.array(_LOG_VARIANCE_RANGE)
        lengths = [(np.log(_LENGTH_SCALES[0]), np.log(_LENGTH_SCALES[2]))] * self.squared_frequencies.shape[1]
        return [(low, high), *lengths, *[(0.0, _MAX_PEAK)] * self.has_peak]

    def compute_cost(self, hyperparameters: np.ndarray) -> float:
        """Minus the log prior odds. Among many high frequencies one fits the noise, so those cost more."""
        if not self.has_peak:
            return 1.5 if self.name.endswith("series") else 3.0
        return 2.0 + 3 * np.log(max(1, (hyperparameters[-1] + 1) / np.exp(hyperparameters[1:-1].min()) / 1.5))

    def compute_variances(self, hyperparameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weights' variances (F,), and the derivatives (F, H) of their logarithms.

        They are proportional to exp(−(|λω| − peak)² / 2), which without a peak is the spectrum of eq. 7.
        """
        scaled = self.squared_frequencies * np.exp(2 * hyperparameters[1 : 1 + self.squared_frequencies.shape[1]])
        radii = np.sqrt(scaled.sum(axis=1))
        excess = radii - hyperparameters[-1] * self.has_peak
        shares = np.exp((logits := self.log_volumes - excess**2 / 2) - logits.max())
        shares /= shares.sum()
        slopes = np.column_stack([-(excess / np.maximum(radii, 1e-12))[:, None] * scaled, *[excess] * self.has_peak])
        return np.exp(hyperparameters[0]) * shares * self.unit_variances, np.column_stack(
            [np.ones(len(shares)), slopes - shares @ slopes]
        )


@dataclass(frozen=True, eq=False)
class EnergyKernel:
    """The components in use, with their hyperparameters."""

    components: dict[KernelComponent, np.ndarray]
    is_symmetric: bool = False  # the energy is even about the origin of the model's coordinates

    def compute_variances(self, parameter_count: int) -> np.ndarray:
        variances = np.zeros(parameter_count)
        for component, values in self.components.items():
            mask = component.is_even if self.is_symmetric else 1
            variances[component.indices] = component.compute_variances(values)[0] * mask
        return variances

    def compute_cost(self, surcharge: float) -> float:
        return sum(surcharge + component.compute_cost(values) for component, values in self.components.items())


def build_components(
    names: Sequence[str],
    has_momenta: bool,
    scales: np.ndarray,
    typical_energy: float,
    first_index: int,
    rng: np.random.Generator,
) -> tuple[list[Term], list[KernelComponent]]:
    """The features of the named components, whose weights start at θ[first_index]. `scales` (D,) standardise x."""
    dimension, count = len(scales), len(scales) // 2
    positions, momenta = list(range(count)), list(range(count, dimension))
    offered: dict[str, tuple[list[int], list[tuple[int, ...]]]] = {"potential": (positions, [()])}
    if has_momenta:
        offered |= {"kinetic": (momenta, [()]), "coupling": (positions + momenta, [()])}
        offered["inertia"] = positions, list(combinations_with_replacement(momenta, 2))
    terms: list[Term] = []
    components = []
    for name in (name for name in offered if name in names):
        axes, envelopes = offered[name]
        features = [
            (envelope, frequency, log_volume, phase)
            for frequency, log_volume in zip(*_choose_frequencies(name, len(axes), len(envelopes), rng), strict=True)
            for envelope, phase in product(envelopes, (0.0, np.pi / 2))
            if frequency.any() or not phase
        ]
        indices = first_index + len(terms) + np.arange(len(features))
        for envelope, frequency, _, phase in features:
            frequencies = tuple((frequency @ np.eye(dimension)[axes] / scales).tolist())
            terms.append(Term(Role.ENERGY, BasisFunction(make_monomial(*envelope).factors, frequencies, phase)))
        frequency_grid, log_volumes, phases = (np.array([feature[k] for feature in features]) for k in (1, 2, 3))
        log_variance = 2 * np.log(typical_energy / scales[list(envelopes[0])].prod())
        components.append(KernelComponent(name, indices, frequency_grid**2, log_volumes, phases == 0, log_variance))
    for name, axes in {"position series": positions, "momentum series": momenta if has_momenta else []}.items():
        if "polynomial" in names and axes:
            pairs = list(product(axes, _SERIES_DEGREES))
            coordinates, degrees = np.transpose(pairs)
            indices = first_index + len(terms) + np.arange(len(pairs))
            terms += [Term(Role.ENERGY, make_monomial(*[d] * degree)) for d, degree in pairs]
            # With the degree in the role of a squared frequency, the variances decay geometrically.
            spectrum = degrees[:, None].astype(float), -gammaln(degrees + 1), degrees % 2 == 0
            units = scales[coordinates] ** (-2.0 * degrees)
            components.append(KernelComponent(name, indices, *spectrum, 2 * np.log(typical_energy), units))
    return terms, components


def _choose_frequencies(
    name: str, axis_count: int, envelope_count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Frequencies (F, axis_count) in a half space, and the log volume that each represents."""
    if axis_count == 1:
        line = np.arange(0, _MAX_FREQUENCIES[name][0], _GRID_SPACING)
        if name == "potential":  # its low frequencies are dense enough to resolve a peak
            line = np.r_[np.arange(16) * _GRID_SPACING / 4, line[4:]]
        return line[:, None], np.log(np.gradient(line) * np.where(line > 0, 1, 0.5))
    if axis_count == 2:
        limit = int(_MAX_FREQUENCIES[name][1] / _GRID_SPACING)
        points = np.array([point for point in product(range(-limit, limit + 1), repeat=2) if point >= (0, 0)])
        points = points[np.linalg.norm(points, axis=1) <= limit + 0.5]
        return _GRID_SPACING * points, np.where(points.any(axis=1), 0, np.log(0.5))
    count = max(_RANDOM_FREQUENCY_COUNT // envelope_count, 12)
    frequencies = rng.standard_normal((count, axis_count)) * np.resize(_MIXTURE_WIDTHS, count)[:, None]
    exponents = -np.square(frequencies).sum(axis=1)[:, None] / (2 * _MIXTURE_WIDTHS**2)
    return frequencies, -np.log((np.exp(exponents) / _MIXTURE_WIDTHS**axis_count).sum(axis=1))

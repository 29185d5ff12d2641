"""Modes of a fit at its rest position, and evidence of further modes in its innovations."""

from itertools import pairwise

import numpy as np

from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.dynamics.parametric_field import FieldPoints, ParametricField
from ssgp_bench.models.laplace.inference.fit_state import FitState
from ssgp_bench.models.laplace.inference.horizon_weighting import compute_diffusion

_MIN_PEAK_GAIN = 4.0  # nats, against white innovations
_MIN_DIFFUSION = 1e-5  # of a rate's variance per radian: a weaker random force hides no visible mode
_BAND_WIDTHS = (1, 4, 16)  # in frequency bins, for lightly and heavily damped modes
_MIN_SEPARATION = 0.05  # relative, between the frequencies that a fit starts from
_NEWTON_STEPS = 25


def find_rest_position(
    dynamics: ParametricField, path: np.ndarray, inputs: np.ndarray, parameters: np.ndarray, scales: np.ndarray
) -> np.ndarray | None:
    """The equilibrium (D,) that Newton's method reaches from states of `path`: no saddle if possible, and central."""
    states = path[:: max(1, len(path) // 16)] * (np.arange(len(scales)) < len(scales) // 2)
    starts = FieldPoints(states, np.tile(inputs, (len(states), 1)), parameters[None], np.zeros(len(states), np.intp))
    for _ in range(_NEWTON_STEPS):
        jacobians = np.nan_to_num(
            dynamics.compute_state_jacobians(starts) * scales / scales[:, None], posinf=0, neginf=0
        )
        derivatives = dynamics.evaluate(starts) / scales
        steps = np.matvec(np.linalg.pinv(jacobians, rtol=1e-7), np.nan_to_num(derivatives))
        states -= scales * steps / np.maximum(1, 2 * abs(steps).max(axis=1, keepdims=True))
        if abs(steps).max() < 1e-7:
            break
    sizes, distances = abs(jacobians).max(axis=(1, 2)), abs((states - path.mean(axis=0)) / scales).max(axis=1)
    is_equilibrium = (abs(derivatives).max(axis=1) <= 1e-5 * sizes) & (distances < 6)
    if not is_equilibrium.any():
        return None
    eigenvalues = np.linalg.eigvals(jacobians)
    is_saddle = ((eigenvalues.imag == 0) & (eigenvalues.real > 1e-6 * sizes[:, None])).any(axis=1)
    return states[np.argmin(np.where(is_equilibrium, distances + 100 * is_saddle, np.inf))]


def has_visible_misfit(fit: FitState) -> bool:
    """Whether the process noise changes the motion noticeably."""
    return fit.estimated_noise is None and compute_diffusion(fit) > _MIN_DIFFUSION


def propose_modes(fit: FitState, data: Trajectories) -> tuple[np.ndarray, np.ndarray] | None:
    """The fit's frequencies and one more (K,), with mode shapes (N, K); None if nothing suggests another mode."""
    iterate, points, count = fit.iterate, fit.sample_points, data.space.dof_count
    jacobians = iterate.problem.field.compute_state_jacobians(points)
    eigenvalues = np.linalg.eigvals(np.median(jacobians, axis=0))
    frequencies = np.sort(abs(eigenvalues))[1::2]
    innovations = np.zeros(iterate.problem.measurements.shape)
    innovations[iterate.problem.cells] = iterate.innovations
    grid, spectra = _compute_spectra(data, innovations)
    peak, peak_gain = _find_peak(np.square(abs(spectra)).mean(axis=(0, 2)), spectra.shape[0] * spectra.shape[2])
    has_misfit = has_visible_misfit(fit) if iterate.noise.process.any() else np.square(iterate.innovations).mean() > 0.5
    if peak_gain < _MIN_PEAK_GAIN or not has_misfit or not frequencies.all():
        return None
    frequency, nearest = grid[peak], frequencies[np.argmin(abs(np.log(frequencies / grid[peak])))]
    if abs(frequency / nearest - 1) < _MIN_SEPARATION:
        frequency = nearest * (1 + np.copysign(_MIN_SEPARATION, frequency - nearest))
    frequencies = np.sort(np.append(frequencies, frequency))
    positions = data.interpolate_missing()[:, :count]
    amplitudes = _compute_spectra(data, positions - positions.mean(axis=0))[1][
        :, abs(grid[:, None] - frequencies).argmin(axis=0)
    ]
    cross_spectra = np.einsum("rki,rkj->kij", amplitudes, amplitudes.conj()).real
    references, modes = cross_spectra.diagonal(axis1=1, axis2=2).argmax(axis=1), np.arange(len(frequencies))
    return frequencies, (cross_spectra[modes, references] / cross_spectra[modes, references, references, None]).T


def _compute_spectra(data: Trajectories, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Angular frequencies (F,), and each trajectory's Fourier coefficients (I, F, C), of unit power for white noise."""
    bins = np.rint((data.times - data.times[data.offsets[:-1]][data.trajectory_indices]) / data.spacing).astype(int)
    length = min(bins.max() + 1, 4 * int(np.diff(data.offsets).max()))
    series = np.zeros((len(data), length, values.shape[1]))
    for index, (start, stop) in enumerate(pairwise(data.offsets)):
        np.add.at(series[index], bins[start:stop] % length, values[start:stop] / np.sqrt(stop - start))
    return 2 * np.pi * np.fft.rfftfreq(length, data.spacing)[1:], np.fft.rfft(series, axis=1)[:, 1:]


def _find_peak(powers: np.ndarray, sample_count: int) -> tuple[int, float]:
    """The centre of the band whose power most exceeds the mean, and its log likelihood ratio over all bands."""
    gains = []
    for width in (width for width in _BAND_WIDTHS if width <= len(powers)):
        ratios = np.maximum(np.convolve(powers / powers.mean(), np.ones(width) / width, "same"), 1)
        gains.append(sample_count * width * (ratios - 1 - np.log(ratios)))
    return int(np.max(gains, axis=0).argmax()), float(np.max(gains) - np.log(len(powers)))

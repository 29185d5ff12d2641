"""Extensions of the noise model. A cheap score test proposes each, and the evidence after a refit decides."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from ssgp_bench.models.laplace.inference.fit_state import LEVEL_COST, FitState
from ssgp_bench.models.laplace.inference.gauss_newton import run_gauss_newton
from ssgp_bench.training.shooting.multiple_shooting import Iterate
from ssgp_bench.training.shooting.variance_updates import VarianceScores, optimise_variances

_MIN_Z_SCORE = 3.5  # of a score test
_MIN_GAIN = 3.0  # in log likelihood, before a refit
_REFIT_STEPS, _REFIT_TOLERANCE = 8, 0.3
_ANNEALING_FACTORS = (0.1, 0.1, 0.1, 0.1, 0.0)
_MAX_RESIDUAL_FRACTION = 0.3  # of a sensor's variance, beyond which the random force is evidently real
_MIN_EFFECT_GAIN = 8.0
_RESTART_DIFFUSION = 1e-3  # of the prior variance of a rate, per radian
# Model error also differs between runs. An effect that is real removes most of the apparent random force.
_MAX_REMAINING_PROCESS_NOISE = 0.3

type Proposal = Callable[[FitState, float], Iterate | None]


def extend_noise_model(fit: FitState, rate: float) -> FitState:
    """The fit with each extension that the evidence supports. `rate` is the fastest angular frequency."""
    for propose in _propose_deterministic, _propose_relative, _propose_levels, _propose_process:
        if (iterate := propose(fit, rate)) is not None:
            trial = run_gauss_newton(fit.with_iterate(iterate), _REFIT_STEPS, _REFIT_TOLERANCE)
            fit = max(fit, trial, key=lambda each: each.log_evidence)
    return fit


def add_run_effects(fit: FitState, rate: float) -> FitState:
    """The fit in which each parameter that the evidence calls for differs between trajectories."""
    iterate = fit.iterate
    if not (fit.active | fit.prior.is_sensor)[list(iterate.linearisation.effect_indices)].all():
        # The term that differed has been replaced by another, so the choice starts again.
        process = _build_process_noise(iterate, rate * _RESTART_DIFFUSION)
        iterate = iterate.with_changes(effect_indices=(), effects=None).with_noise(effects={}, process=process)
        restarted = add_run_effects(run_gauss_newton(fit.with_iterate(iterate), _REFIT_STEPS, _REFIT_TOLERANCE), rate)
        return max(fit, restarted, key=lambda each: each.log_evidence)
    while (proposal := _propose_effect(fit)) is not None:
        trial = run_gauss_newton(fit.with_iterate(proposal), _REFIT_STEPS, _REFIT_TOLERANCE)
        before, after = (
            each.iterate.noise.process @ (1 / each.iterate.problem.start_variances) for each in (fit, trial)
        )
        if trial.log_evidence <= fit.log_evidence or after > _MAX_REMAINING_PROCESS_NOISE * before:
            break
        fit = trial
    return fit


def prune_noise_model(fit: FitState) -> FitState:
    """The fit without each extension that only stood in for a term that has since been found."""
    for iterate in _list_reductions(fit.iterate):
        if (trial := fit.with_iterate(optimise_variances(iterate, 3))).predicted_log_evidence > fit.log_evidence:
            return prune_noise_model(run_gauss_newton(trial, _REFIT_STEPS, _REFIT_TOLERANCE))
    return fit


def _list_reductions(iterate: Iterate) -> Iterator[Iterate]:
    noise, linearisation = iterate.noise, iterate.linearisation
    if noise.relative is not None:
        yield iterate.with_noise(
            relative=None, white=noise.white + noise.relative * np.square(linearisation.readings).mean(0)
        )
    if noise.white.ndim > 1:
        yield iterate.with_noise(white=noise.white.mean(axis=0))
    for position, index in enumerate(linearisation.effect_indices):
        others = {other: variance for other, variance in noise.effects.items() if other != index}
        effects = np.delete(np.asarray(linearisation.effects), position, axis=1) if others else None
        yield iterate.with_changes(effect_indices=sorted(others), effects=effects).with_noise(effects=others)


def _build_process_noise(iterate: Iterate, relative_intensity: float) -> np.ndarray:
    variances = iterate.problem.start_variances
    return relative_intensity * variances * (np.arange(len(variances)) >= len(variances) // 2)


def _propose_deterministic(fit: FitState, rate: float) -> Iterate | None:
    """No random force. It is annealed, since the variances can stall where it has absorbed a sensor's noise."""
    iterate = fit.iterate
    if not iterate.noise.process.any():
        return None
    for factor in _ANNEALING_FACTORS:
        iterate = iterate.with_noise(process=factor * iterate.noise.process).correct_path()
        if iterate.cost == np.inf:
            return None
        white = np.nanmean(np.square(iterate.linearisation.residual_matrix), axis=0)
        if not (white < _MAX_RESIDUAL_FRACTION * iterate.problem.reading_variances).all():
            return None
        iterate = iterate.with_noise(white=np.maximum(white, iterate.noise.white))
    return iterate


def _propose_relative(fit: FitState, rate: float) -> Iterate | None:
    """Noise in proportion to the reading."""
    iterate, problem = fit.iterate, fit.iterate.problem
    if iterate.noise.relative is not None or iterate.noise.white.ndim > 1:
        return None
    mean_squares = np.square(iterate.linearisation.readings).mean(axis=0)
    sizes = problem.select_cells(iterate.linearisation.readings**2 / mean_squares) - 1
    excess = np.square(VarianceScores(iterate).deletion_residuals) - 1
    if sizes @ excess < _MIN_Z_SCORE * np.sqrt(2) * np.linalg.norm(sizes):
        return None
    halves = iterate.noise.white / 2
    return optimise_variances(iterate.with_noise(white=halves, relative=halves / mean_squares), 10)


def _propose_levels(fit: FitState, rate: float) -> Iterate | None:
    """A noise level for each trajectory."""
    iterate, problem = fit.iterate, fit.iterate.problem
    shape = len(problem.grid.trajectory_starts), len(problem.sensors)
    if iterate.noise.white.ndim > 1 or shape[0] == 1:
        return None
    groups = problem.cell_trajectories * shape[1] + problem.cells[1]
    counts = np.bincount(groups, minlength=shape[0] * shape[1])
    sums, expected = VarianceScores(iterate).sum_observation_scores(groups, len(counts))
    ratios = np.divide(sums, expected, out=np.ones(len(counts)), where=expected > 0).clip(1e-3)
    if counts @ (ratios - 1 - np.log(ratios)) / 2 < LEVEL_COST * len(counts) + 2 * _MIN_GAIN:
        return None
    return iterate.with_noise(white=iterate.noise.white * ratios.reshape(shape))


def _propose_process(fit: FitState, rate: float) -> Iterate | None:
    """A random force, at the best of a few intensities."""
    iterate = fit.iterate
    if iterate.noise.process.any():
        return None
    noise_ratio = np.min(
        iterate.noise.white.reshape(-1, len(iterate.problem.sensors)) / iterate.problem.reading_variances
    )
    intensities = _build_process_noise(iterate, rate * noise_ratio)
    trials = [iterate.with_noise(process=factor * intensities) for factor in (1e-5, 1e-3)]
    best = max(trials, key=lambda trial: trial.log_likelihood)
    return best if best.log_likelihood > iterate.log_likelihood + _MIN_GAIN else None


def _propose_effect(fit: FitState) -> Iterate | None:
    """The parameter whose scores differ most between the trajectories, as a random effect."""
    iterate, linearisation, problem = fit.iterate, fit.iterate.linearisation, fit.iterate.problem
    run_count = len(problem.grid.trajectory_starts)
    is_offset = np.array([spec.kind in ("offset", "bias") for spec in fit.prior.specs])
    is_candidate = is_offset | (fit.active & ~fit.prior.is_sensor)
    if fit.mechanism is not None and not fit.mechanism.has_momenta:  # a change of mass is one of the other weights
        is_candidate &= ~fit.prior.is_required | is_offset
    is_candidate[list(linearisation.effect_indices)] = False
    if run_count == 1 or not is_candidate.any():
        return None
    design = iterate.linearise(is_candidate.nonzero()[0])
    first_cells = np.flatnonzero(np.diff(problem.cell_trajectories, prepend=-1))
    scores = np.add.reduceat(design.matrix * iterate.innovations[:, None], first_cells)
    information = np.add.reduceat(design.matrix**2, first_cells) + fit.prior.stds[design.columns] ** -2
    scores -= information * scores.sum(axis=0) / information.sum(axis=0)
    ratios = np.maximum((scores**2 / information).sum(axis=0) / (run_count - 1), 1)
    gains = (run_count - 1) * (ratios - 1 - np.log(ratios)) / 2
    if gains[best := int(np.argmax(gains))] < _MIN_EFFECT_GAIN:
        return None
    index, variance = (
        int(design.columns[best]),
        float(np.square(scores[:, best]).sum() / np.square(information[:, best]).sum()),
    )
    indices = sorted([*linearisation.effect_indices, index])
    effects = np.zeros((run_count, 0)) if linearisation.effects is None else linearisation.effects
    linearisation = replace(
        linearisation, effect_indices=indices, effects=np.insert(effects, indices.index(index), 0, 1)
    )
    return Iterate(linearisation, replace(iterate.noise, effects=iterate.noise.effects | {index: variance}))

"""The weight prior against the exact evidence, and the bound on the size of the shooting problem."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.stats import multivariate_normal

from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.training.field_fitting.latent_paths import limit_rows
from ssgp_bench.training.field_fitting.weight_prior import WeightPrior, compute_covariance_factor


def test_hyperparameter_updates_maximise_the_evidence_of_a_linear_model():
    rng, labels = np.random.default_rng(0), np.arange(40) // 20
    design = rng.normal(size=(60, 40))
    targets = design @ rng.normal(0, np.array([3.0, 0.3])[labels]) + rng.normal(size=60)
    prior = WeightPrior.from_groups(np.ones(40), labels)
    for _ in range(20):
        factor = compute_covariance_factor(design.T @ design, prior)
        covariance = factor @ factor.T
        prior = prior.update_hyperparameters(
            covariance @ design.T @ targets, 1 - covariance.diagonal() / prior.variances
        )
    expected = minimize(
        lambda logs: -multivariate_normal.logpdf(targets, cov=design * np.exp(logs)[labels] @ design.T + np.eye(60)),
        [0, 0],
    )
    np.testing.assert_allclose(prior.hyperparameters, expected.x, atol=0.02)


@pytest.mark.parametrize(("spacing", "expected_spacing"), [(0.001, 0.1), (0.2, 0.2)])
def test_long_recording_is_thinned_and_then_sampled(spacing, expected_spacing):
    times = spacing * np.arange(200_000)
    limited = limit_rows(Trajectories.join([(times, np.column_stack([np.sin(times), np.cos(times)]))]), 4000, 0.125)
    assert 3500 < limited.states.size <= 4040
    assert limited.spacing == pytest.approx(expected_spacing)
    assert limited.times[-1] > 0.99 * times[-1]

"""The hand-written derivatives of the shooting models' fields, against finite differences."""

import numpy as np
import pytest

from ssgp_bench.dynamics.parametric_field import FieldPoints
from ssgp_bench.dynamics.state_space import StateSpace, compute_damped_flow
from ssgp_bench.models.shooting.perceptron import ACTIVATIONS, Perceptron, PerceptronGradient
from ssgp_bench.models.shooting.random_features import RandomFeatures
from ssgp_bench.models.shooting.structured_field import FieldStructure, StructuredField


def differentiate_numerically(function, x):
    return np.stack([(function(x + step) - function(x - step)) / 2e-6 for step in 1e-6 * np.eye(x.shape[-1])], axis=-1)


@pytest.mark.parametrize("has_momenta", [True, False])
@pytest.mark.parametrize("is_hamiltonian", [True, False])
@pytest.mark.parametrize("kind", ["features", *ACTIVATIONS])
def test_jacobians_and_energy_match_finite_differences(kind, is_hamiltonian, has_momenta):
    rng = np.random.default_rng(0)
    structure = FieldStructure(
        StateSpace(2, has_momenta), is_hamiltonian, rng.normal(size=4), rng.uniform(0.5, 2, 4), rng.normal(size=(2, 2))
    )
    output_count = 1 if is_hamiltonian else structure.output_count
    if kind == "features":
        approximator = RandomFeatures.draw_features(structure.argument_count, output_count, 5, is_hamiltonian, rng)
    else:
        network_class = PerceptronGradient if is_hamiltonian else Perceptron
        approximator = network_class([structure.argument_count, 5, 3, output_count], kind)
    field = StructuredField(structure, approximator, is_hamiltonian, 3)
    parameters, x, inputs = rng.normal(size=field.parameter_count), rng.normal(size=(6, 4)), rng.normal(size=(6, 3))
    points = FieldPoints(x, inputs, parameters[None], np.zeros(6, int))

    expected = differentiate_numerically(lambda states: field.evaluate(points._replace(states=states)), x)
    np.testing.assert_allclose(field.compute_state_jacobians(points), expected, atol=1e-6)
    expected = differentiate_numerically(
        lambda values: field.evaluate(points._replace(parameters=values)), parameters[None]
    )
    np.testing.assert_allclose(
        field.compute_parameter_jacobians(points, np.arange(len(parameters))), expected, atol=1e-6
    )
    if is_hamiltonian:
        gradient = differentiate_numerically(lambda states: field.compute_energy(parameters, states), x)
        actual = field.evaluate(points._replace(inputs=0 * inputs), np.array([0.3, 0.1]))
        np.testing.assert_allclose(actual, compute_damped_flow(gradient, np.array([0.3, 0.1])), atol=1e-6)


def test_importance_weighted_features_converge_to_the_kernel():
    features = RandomFeatures.draw_features(2, 1, 20_000, False, np.random.default_rng(0))
    prior, ratios = features.create_prior(), np.array([1.4, 0.9])
    prior.hyperparameters[1:] = ratios**2 - 1
    offsets = np.array([[0, 0], [1.0, 0], [0.5, 1.5]])
    covariances = np.hstack(features.compute_features(offsets))[:, :20_000] @ prior.variances[:20_000]
    expected = np.exp(-np.square(offsets / (ratios * features.lengthscales)).sum(axis=1) / 2)
    np.testing.assert_allclose(covariances / covariances[0], expected, atol=0.02)

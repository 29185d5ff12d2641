import numpy as np
import pytest

from ssgp_bench import Model, Traits
from ssgp_bench.configuration.registry import CONF
from ssgp_bench.testing import check_model


@pytest.mark.parametrize("name", sorted(path.stem for path in (CONF / "model").glob("*.yaml")))
def test_built_in_model_satisfies_the_contract(name):
    if name == "sindy":
        pytest.importorskip("pysindy")
    check_model(name)


class Linear(Model):
    traits = Traits(validates=False)

    def train(self, data, validation, dissipative, rng):
        self.arrays["matrix"] = np.linalg.lstsq(*data.finite_differences())[0]

    def field(self, x, friction):
        return x @ self.arrays["matrix"]


class UnsavedParameters(Linear):
    def train(self, data, validation, dissipative, rng):
        self.matrix = np.linalg.lstsq(*data.finite_differences())[0]

    def field(self, x, friction):
        return x @ self.matrix


class Unseeded(Linear):
    def train(self, data, validation, dissipative, rng):
        super().train(data, validation, dissipative, rng)
        self.arrays["matrix"] += np.random.default_rng().normal(0, 0.01, self.arrays["matrix"].shape)


class ReversedField(Linear):
    def field(self, x, friction):
        return -super().field(x, friction)


class Transposed(Linear):
    def field(self, x, friction):
        return super().field(x, friction).T


class WrongEnergy(Linear):
    traits = Traits(conservation=True)

    def hamiltonian(self, x):
        return (x**2).sum(axis=1)


class MissingCovariance(Linear):
    traits = Traits(uncertainty=True)


class IgnoredFriction(Linear):
    traits = Traits(dissipation=True)

    def train(self, data, validation, dissipative, rng):
        super().train(data, validation, dissipative, rng)
        self.arrays["friction"] = np.zeros(data.dimension // 2)


class UnitDependent(Linear):
    def field(self, x, friction):
        return super().field(x, friction) + 0.001 * self.units.outward(x) ** 2


def test_valid_class_passes():
    check_model(Linear)


@pytest.mark.parametrize(
    ("model", "requirement"),
    [
        (UnsavedParameters, "same after loading"),
        (UnitDependent, "depend on the units"),
        (Unseeded, "one seed"),
        (ReversedField, "learn a spring"),
        (Transposed, r"must return \(B, D\)"),
        (WrongEnergy, "S∇H"),
        (MissingCovariance, "promise `field_covariance`"),
        (IgnoredFriction, "use the friction"),
    ],
)
def test_violated_requirement_is_named(model, requirement):
    with pytest.raises(AssertionError, match=requirement):
        check_model(model)

"""A spike-and-slab prior: a parameter either has its null value, or is active and Gaussian about it."""

from dataclasses import dataclass, replace

import numpy as np

REQUIRED = -np.inf  # the cost of a parameter that is always active
UNAVAILABLE = np.inf  # of one that the selection of terms never activates


@dataclass(frozen=True)
class ParameterSpec:
    """One entry of θ."""

    kind: str  # "term", "gaussian", "parameter", or the quantity of a sensor
    cost: float  # minus the log prior odds of being active, in nats
    std: float  # of the slab. For a term, in units of the weight at which it alone would drive the motion.
    null: float = 0.0
    initial: float | None = None  # active from the start with this value
    is_positive: bool = False  # it dissipates energy only if it is not negative
    column: int = 0  # of `Trajectories.measurements`, for a sensor's parameter


@dataclass(frozen=True, eq=False)
class ParameterPrior:
    """The specs of all parameters, as arrays (P,)."""

    specs: list[ParameterSpec]
    costs: np.ndarray
    stds: np.ndarray
    nulls: np.ndarray
    is_positive: np.ndarray
    is_gaussian: np.ndarray
    is_sensor: np.ndarray
    surcharges: np.ndarray | float = 0.0  # further costs, which depend on the misfit

    @classmethod
    def from_specs(cls, specs: list[ParameterSpec], field_parameter_count: int) -> ParameterPrior:
        rows = ((spec.cost, spec.std, spec.null, spec.is_positive, spec.kind == "gaussian") for spec in specs)
        costs, stds, nulls, is_positive, is_gaussian = map(np.array, zip(*rows, strict=True))
        is_sensor = np.arange(len(specs)) >= field_parameter_count
        return cls(
            specs, costs.astype(float), stds.astype(float), nulls.astype(float), is_positive, is_gaussian, is_sensor
        )

    @property
    def is_required(self) -> np.ndarray:
        return self.costs == REQUIRED

    def get_initial_state(self) -> tuple[np.ndarray, np.ndarray]:
        """The parameters, and the mask of the active ones."""
        values = np.array([spec.null if spec.initial is None else spec.initial for spec in self.specs], float)
        return values, np.array([spec.initial is not None for spec in self.specs]) | self.is_required

    def fix_parameters(self, mask: np.ndarray, parameters: np.ndarray) -> ParameterPrior:
        """The prior under which those of `mask` keep their values in `parameters`."""
        return replace(
            self, costs=np.where(mask, UNAVAILABLE, self.costs), nulls=np.where(mask, parameters, self.nulls)
        )

    def get_means(self, parameters: np.ndarray) -> np.ndarray:
        """A required parameter's prior is centred on its estimate, so it only limits the step."""
        return np.where(self.is_required, parameters, self.nulls)

    def get_slab_variances(self, parameters: np.ndarray) -> np.ndarray:
        """The slab widens to include the estimate. With `get_costs`, that gives it the tails of a Cauchy density."""
        return np.maximum(self.stds, abs(parameters - self.get_means(parameters))) ** 2

    def get_costs(self, parameters: np.ndarray) -> np.ndarray:
        """The costs and surcharges, plus the logarithm of the factor by which each slab has widened."""
        distances = abs(parameters - self.get_means(parameters))
        return (
            self.costs
            + self.surcharges
            + np.log(
                np.divide(
                    distances, self.stds, out=np.ones(len(distances)), where=(distances > self.stds) & (self.stds > 0)
                )
            )
        )

    def sum_costs(self, active: np.ndarray, parameters: np.ndarray) -> float:
        return float(self.get_costs(parameters)[active & np.isfinite(self.costs)].sum())

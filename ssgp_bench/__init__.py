"""Learn physical dynamics from few, noisy trajectories.

The imports are lazy, so that the command line starts quickly.
"""

lazy from ssgp_bench.api import fit, load
lazy from ssgp_bench.benchmark.store.published import load_published
lazy from ssgp_bench.benchmark.store.results import load_results
lazy from ssgp_bench.datasets.files.reader import read_trajectories
lazy from ssgp_bench.datasets.trajectories import Trajectories
lazy from ssgp_bench.errors import Diverged, FitWarning, InputError
lazy from ssgp_bench.models.base import Model, Traits
lazy from ssgp_bench.models.fitted_model import FittedModel
lazy from ssgp_bench.models.torch_modules.torch_model import TorchModel
lazy from ssgp_bench.operators.fitting import constrain
lazy from ssgp_bench.operators.gp import ConstrainedGP

__all__ = [
    "ConstrainedGP",
    "Diverged",
    "FitWarning",
    "FittedModel",
    "InputError",
    "Model",
    "TorchModel",
    "Traits",
    "Trajectories",
    "constrain",
    "fit",
    "load",
    "load_published",
    "load_results",
    "read_trajectories",
]

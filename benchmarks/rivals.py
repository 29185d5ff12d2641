"""Check that the baselines are trained enough: validation error at three times the steps, and at three times the size.

Usage: python benchmarks/rivals.py [MODEL ...]. It does not use the test set, and its seed is not the published one.
"""

import sys

import numpy as np
from common import fit_model, make_cell, print_header, print_row

from ssgp_bench.configuration.registry import ModelSpec
from ssgp_bench.reporting.analysis.paper_results import FRICTION, SYSTEMS

PAPER_NETWORKS = ["dsymoden", "node", "dhnn", "hnn", "symoden"]
SHOOTING_BASELINES = ["ssgp_shooting", "rff_shooting", "dsymoden_shooting", "node_shooting"]
RESAMPLING_COUNT = 5
TUNING_SEED = 100
SCALE_FACTOR = 3


def compute_validation_errors(cell, model, **settings):
    return [fit_model(cell, model, resampling, **settings).validation_mse for resampling in range(RESAMPLING_COUNT)]


def main(models):
    scaled_headers = [f"{SCALE_FACTOR} × steps", f"{SCALE_FACTOR} × width or spectral points"]
    print_header("Model", "System", "Friction", "Default (mean ± s.d.)", *scaled_headers, "Within one s.d.")
    for model in models or [*PAPER_NETWORKS, *SHOOTING_BASELINES]:
        spec = ModelSpec.from_name(model)
        traits = spec.load_class().traits
        # A model that conserves energy is evaluated on data without friction.
        friction = 0.0 if traits.conservation and not traits.dissipation else FRICTION
        scaled_names = ["steps", "width" if "width" in spec.settings else "spectral_points"]
        for system in SYSTEMS:
            cell = make_cell(system, friction=friction, seed=TUNING_SEED)
            default_errors = compute_validation_errors(cell, model)
            mean, std = np.mean(default_errors), np.std(default_errors, ddof=1)
            scaled_means = [
                np.mean(compute_validation_errors(cell, model, **{name: SCALE_FACTOR * spec.settings[name]}))
                for name in scaled_names
            ]
            verdict = "yes" if mean - min(scaled_means) <= std else "NO"
            print_row(model, system, friction, f"{mean:.3g} ± {std:.2g}", *(f"{x:.3g}" for x in scaled_means), verdict)


if __name__ == "__main__":
    main(sys.argv[1:])

"""`ssgp_laplace` against the oracle on six cells: `python benchmarks/laplace.py [SEED=0] [RESAMPLINGS=20]`."""

import sys

import numpy as np
import pandas as pd
from common import fit_model, make_cell, print_header, print_row

TRUE_TERMS = {"pendulum": {"p", "dq", "sin(q)"}, "duffing": {"p", "dq", "q", "q**3"}}


def score_fits(cell, system, resampling_count):
    rows = []
    for resampling in range(resampling_count):
        model, test_set = fit_model(cell, "ssgp_laplace", resampling), cell.get_test_set()
        scores = cell.score_model(model, resampling)
        oracle_paths = fit_model(cell, "oracle", resampling).predict(test_set.states[:, 0], test_set.times)
        terms = {estimate.term for estimate in model.get_equations().estimates}
        row = {
            "oracle_mse": np.square(oracle_paths - test_set.states).sum(axis=-1).mean(),
            "is_exact": terms == TRUE_TERMS[system] and len(model.model.arrays["parts"]) == 1,
            "is_ok": model.converged and not scores.diverged,
        }
        rows.append({"mse": np.inf} | scores.metrics | row)
    return pd.DataFrame(rows)


def print_summary(label, scores, errors, ratio):
    is_covered = (scores.friction_low <= 0.05) & (scores.friction_high >= 0.05)
    fractions = [f"{scores.is_exact.mean():.0%}", f"{scores.coverage.mean():.1%}", f"{is_covered.mean():.0%}"]
    print_row(label, *errors, f"{ratio:.2f}", *fractions, (~scores.is_ok).sum())


def main(seed=0, resampling_count=20):
    print_header("Cell", "MSE", "Oracle", "Ratio", "True terms", "Band coverage", "Friction in interval", "Not `ok`")
    tables, ratios = [], []
    for system in TRUE_TERMS:
        for trajectory_count, frequency in (10, 3), (20, 5), (50, 10):
            cell = make_cell(system, trajectories=trajectory_count, freq=frequency, seed=int(seed))
            tables.append(scores := score_fits(cell, system, int(resampling_count)))
            errors = scores.mse.mean(), scores.oracle_mse.mean()
            ratios.append(errors[0] / errors[1])
            label = f"{system}, {trajectory_count}, {frequency} Hz"
            print_summary(label, scores, [f"{error:#.2g}" for error in errors], ratios[-1])
    print_summary("All (the ratio's geometric mean)", pd.concat(tables), ["", ""], np.exp(np.log(ratios).mean()))


if __name__ == "__main__":
    main(*sys.argv[1:])

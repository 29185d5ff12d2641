"""Print the tables of docs/results.md from the published results: `python benchmarks/claims.py [EXPORT_DIRECTORY]`.

A cell's error is the median over its resamplings, in which a diverged or failed fit is infinite. A figure for several
cells is the geometric mean of theirs.
"""

import sys

import numpy as np
import pandas as pd
from common import print_header, print_row
from scipy.stats import gmean

import ssgp_bench
from ssgp_bench.benchmark.store.records import RETRIED, SKIPPED
from ssgp_bench.reporting.analysis import paper_results
from ssgp_bench.reporting.analysis.comparisons import PairedErrors
from ssgp_bench.reporting.analysis.fit_groups import FitGroup
from ssgp_bench.reporting.analysis.method_labels import DISPLAY_NAMES
from ssgp_bench.reporting.formatting import EMPTY, SIGNIFICANCE_MARK, format_number, format_ratio
from ssgp_bench.reporting.summary import SHOOTING_MODELS, summarise

OURS = "ssgp_laplace"
PAPER_MODELS = list(paper_results.MODELS)
SYSTEMS = list(paper_results.SYSTEMS)
TWO_DOF_SYSTEMS = {"double_pendulum": "Double pendulum", "henon_heiles": "Hénon–Heiles"}
CELL_KEYS = ["system", "friction", "trajectories", "freq"]
FRICTION = paper_results.FRICTION
TASKS = {"no friction": ("mse", 0), "friction": ("mse", FRICTION), "Task 2": ("mse_task2", FRICTION)}
EXTENDED_GOAL = 0.5  # our median MSE over the best baseline's
HAMILTONIAN_GP_GOAL = 2.0  # our median RMSE over the oracle's


def compute_medians(fits, metric="mse", friction=None):
    """A row for each cell and a column for each model, in the order of legends. A skipped model has NaN."""
    fits = fits if friction is None else fits[fits.friction == friction]
    summary = summarise(fits.assign(status=fits.status.mask(fits.status.isin(RETRIED), "diverged")))
    medians = summary.pivot(index=CELL_KEYS, columns="model", values=f"{metric}_median")
    return medians[[model for model in DISPLAY_NAMES if model in medians]]


def list_equally_trained_baselines(models):
    return [model for model in SHOOTING_MODELS if model in models and model != OURS]


def compare_models(fits, reference, metric="mse"):
    """By model, the paired comparison with `reference`; p-values are adjusted over the models in `fits`."""
    errors = PairedErrors.from_rows(FitGroup.from_fits(fits).rows, metric)
    [method] = [method for method in errors.methods if method[0] == reference]
    return {method[0]: comparison for method, comparison in errors.compare_with(method).items()}


def format_two_digits(value):
    return format_number(value, 2)


def print_errors(grid):
    medians = {task: compute_medians(grid, *arguments) for task, arguments in TASKS.items()}
    columns = {f"{system}, {task}": table.loc[system] for system in SYSTEMS for task, table in medians.items()}
    print_header("Model", *columns, "CPU s a fit")
    for model in medians["friction"]:
        errors = (format_two_digits(gmean(table[model])) for table in columns.values())
        print_row(f"`{model}`", *errors, f"{grid[grid.model == model].fit_seconds.mean():.1f}")


def print_paper_claims(grid):
    print_header(
        "Measure", "Cells", "`ssgp` is lowest of the eight", "Lowest of them most often", f"`{OURS}` beats all eight"
    )
    measures = TASKS | {"friction error": ("friction_sq_error", FRICTION)}
    for kind in "trajectory", "energy":
        measures[f"cumulative {kind} error, friction"] = f"cumulative_{kind}_error", FRICTION
    for label, arguments in measures.items():
        medians = compute_medians(grid, *arguments)
        win_counts = medians[PAPER_MODELS].idxmin(axis=1).value_counts()
        our_win_count = (medians[OURS] < medians[PAPER_MODELS].min(axis=1)).sum()
        print_row(
            label,
            len(medians),
            win_counts.get("ssgp", 0),
            f"`{win_counts.idxmax()}`, {win_counts.max()}",
            our_win_count,
        )


def print_ratios_by_trajectory_count(grid, model="ssgp", baseline="dsymoden"):
    medians = compute_medians(grid, "mse", FRICTION)
    ratios = (medians[model] / medians[baseline]).groupby(["system", "trajectories"]).agg(gmean).unstack()
    print_header(f"`{model}`'s MSE over `{baseline}`'s, at so many trajectories", *map(int, ratios.columns))
    for system in SYSTEMS:
        print_row(system, *(f"{ratio:.2f}" for ratio in ratios.loc[system]))


def print_friction_errors(grid):
    means = grid.groupby(["model", "system"])[["friction_sq_error", "friction_estimate"]].mean().dropna()
    print_header("Friction MSE × 10³ (mean estimate)", *SYSTEMS)
    for model in filter(means.index.__contains__, DISPLAY_NAMES):
        rows = means.loc[model].loc[SYSTEMS].to_numpy()
        print_row(f"`{model}`", *(f"{format_two_digits(1e3 * error)} ({estimate:.3f})" for error, estimate in rows))


def print_lead(grid):
    """Our lead over the best of the paper's eight, as the product of a lead at equal training and a training factor."""
    print("\nErrors over ours. 'Best' is chosen in each cell, which favours the baselines.")
    print_header(
        "Cells",
        "Count",
        "Best equally trained",
        "We win",
        "Best single one",
        "Best of the eight",
        "Factor due to training",
        "`ssgp`",
        "`sindy`",
        "`oracle`",
    )
    medians = compute_medians(grid)
    tables = {"all, Task 1": medians} | {f"{system}, Task 1": medians.loc[system] for system in SYSTEMS}
    tables["all, Task 2"] = compute_medians(grid, *TASKS["Task 2"])
    for system in SYSTEMS:
        tables[f"{system}, default cell"] = medians.loc[[(system, *paper_results.DEFAULT_CELL.values())]]
    for label, table in tables.items():
        ratios = table.div(table[OURS], axis=0)
        equally_trained = ratios[list_equally_trained_baselines(table)]
        lead, paper_lead = gmean(equally_trained.min(axis=1)), gmean(ratios[PAPER_MODELS].min(axis=1))
        single_leads = equally_trained.apply(gmean)
        print_row(
            label,
            len(table),
            format_two_digits(lead),
            (equally_trained.min(axis=1) > 1).sum(),
            f"{format_two_digits(single_leads.min())} (`{single_leads.idxmin()}`)",
            *map(format_two_digits, [paper_lead, paper_lead / lead, *ratios[["ssgp", "sindy", "oracle"]].apply(gmean)]),
        )


def print_training_gains(grid):
    medians = compute_medians(grid)
    print_header(
        "Task 1 MSE with the paper's training, over that with shooting", *SYSTEMS, "Cells in which shooting wins"
    )
    for model in PAPER_MODELS:
        if f"{model}_shooting" in medians:
            ratios = medians[model] / medians[f"{model}_shooting"]
            gains = (format_two_digits(gmean(ratios.loc[system])) for system in SYSTEMS)
            print_row(f"`{model}`", *gains, f"{(ratios > 1).sum()} of {len(ratios)}")


def print_paired_ratios(grid, reference, models):
    """The geometric mean over all paired fits, for each system and task."""
    fits = grid[grid.model.isin([reference, *models])]
    columns = {
        f"{system}, {task}": compare_models(
            fits[(fits.system == system) & (fits.friction == friction)], reference, metric
        )
        for system in SYSTEMS
        for task, (metric, friction) in TASKS.items()
    }
    print_header(f"MSE over `{reference}`'s [95% interval]; {SIGNIFICANCE_MARK} significant", *columns)
    for model in models:
        print_row(f"`{model}`", *(format_ratio(comparisons.get(model)) for comparisons in columns.values()))


def print_prior_claim(grid):
    """Whether the paper's prior has the lowest error once it and its baselines are all trained by shooting."""
    models = list_equally_trained_baselines(set(grid.model))
    print_paired_ratios(grid, "ssgp_shooting", [model for model in models if model != "ssgp_shooting"])
    print_header("Cells with the lowest median", "Cells", *(f"`{model}`" for model in models))
    for task, arguments in TASKS.items():
        winners = compute_medians(grid, *arguments)[models].idxmin(axis=1)
        print_row(task, len(winners), *((winners == model).sum() for model in models))
    print_ratios_by_trajectory_count(grid, "ssgp_shooting", "dsymoden_shooting")


def print_printed_protocol(fits):
    columns = {"no friction": ("mse", 0), "friction": ("mse", FRICTION), "r̂": ("friction_estimate", FRICTION)}
    print_header("Model", *(f"{system}, {name}" for system in SYSTEMS for name in columns))
    methods = sorted(fits.groupby(["model", "variant"]), key=lambda method: list(DISPLAY_NAMES).index(method[0][0]))
    for (model, variant), method_fits in methods:
        medians = [compute_medians(method_fits, *arguments)[model] for arguments in columns.values()]
        values = [column.loc[system].item() for system in SYSTEMS for column in medians]
        print_row(f"`{model}` {variant}".strip(), *(format_two_digits(np.round(value, 9)) for value in values))


def print_two_dof_systems(fits):
    print_header(
        "Model", *(name for one in TWO_DOF_SYSTEMS.values() for name in (f"{one} MSE", "Task 2", "Valid time, s"))
    )
    means = summarise(fits).set_index(["model", "system"])[["mse_mean", "mse_task2_mean", "valid_time_mean"]]
    for model in filter(means.index.__contains__, DISPLAY_NAMES):
        rows = means.loc[model].reindex(list(TWO_DOF_SYSTEMS)).to_numpy()
        print_row(
            f"`{model}`", *(f"{format_two_digits(a)} | {format_two_digits(b)} | {time:.1f}" for a, b, time in rows)
        )


def print_medians_by_system(fits, metric):
    """Print and return the medians, for experiments with one cell for each system."""
    medians = compute_medians(fits, metric).droplevel(CELL_KEYS[1:])
    statuses = fits.groupby(["model", "system"]).status.value_counts()
    print_header("Model", *medians.index)
    for model in medians:
        texts = []
        for system, median in medians[model].items():
            counts = statuses.get((model, system), pd.Series())
            remarks = [f"({counts[status]} {status})" for status in ("diverged", *RETRIED) if status in counts]
            texts.append(SKIPPED if SKIPPED in counts else " ".join([format_two_digits(median), *remarks]))
        print_row(f"`{model}`", *texts)
    for (model, message), skipped in fits[fits.status == SKIPPED].groupby(["model", "message"]):
        print(f"\n`{model}` is skipped on {', '.join(skipped.system.unique())}: it {message}.")
    return medians


def print_extended_systems(fits):
    medians = print_medians_by_system(fits, "mse")
    print_header(
        "System", "Best baseline", "Our median over its", "Paired: its MSE over ours", f"Goal (≤ {EXTENDED_GOAL:g})"
    )
    for system, errors in medians.iterrows():
        baselines = errors.drop([OURS, "oracle"], errors="ignore").dropna()
        if baselines.empty or np.isnan(errors[OURS]):
            print_row(system, *[EMPTY] * 3, "not compared")
            continue
        ratio = errors[OURS] / baselines.min()
        paired = format_ratio(compare_models(fits[fits.system == system], OURS).get(baselines.idxmin()))
        verdict = "met" if ratio <= EXTENDED_GOAL else "missed" if ratio <= 1 else "**we lose**"
        print_row(system, f"`{baselines.idxmin()}`", format_two_digits(ratio), paired, verdict)


def print_hamiltonian_gp(fits):
    medians = print_medians_by_system(fits, "normalised_rmse")
    print_header(
        "System",
        "Our median RMSE over the oracle's",
        f"Goal (≤ {HAMILTONIAN_GP_GOAL:g})",
        "Our diverged or failed fits",
    )
    for system, ratio in (medians[OURS] / medians["oracle"]).items():
        statuses = fits[(fits.system == system) & (fits.model == OURS)].status
        unsuccessful = f"{statuses.isin(['diverged', *RETRIED]).sum()} of {len(statuses)}"
        print_row(system, f"{ratio:.2f}", "met" if ratio <= HAMILTONIAN_GP_GOAL else "missed", unsuccessful)


def main(arguments):
    fits = ssgp_bench.load_published(*arguments).fillna({"variant": ""})
    released = fits[(fits.protocol == "released") & (fits.variant == "")]
    grid = released[released.system.isin(SYSTEMS)]
    baselines = list_equally_trained_baselines(set(grid.model))
    shooting_grid = grid if baselines else grid[:0]
    sections = {
        "The paper's grid": (grid, [print_errors]),
        "Our lead at equal training": (
            shooting_grid,
            [print_lead, lambda fits: print_paired_ratios(fits, OURS, baselines), print_training_gains],
        ),
        "The paper's claims": (grid, [print_paper_claims, print_ratios_by_trajectory_count, print_friction_errors]),
        "The paper's prior at equal training": (shooting_grid, [print_prior_claim]),
        "The printed protocol": (fits[fits.protocol == "printed"], [print_printed_protocol]),
        "Two degrees of freedom": (released[released.system.isin(TWO_DOF_SYSTEMS)], [print_two_dof_systems]),
        "experiment=extended_systems": (
            released[~released.system.isin([*SYSTEMS, *TWO_DOF_SYSTEMS])],
            [print_extended_systems],
        ),
        "experiment=hamiltonian_gp": (fits[fits.protocol == "hamiltonian_gp"], [print_hamiltonian_gp]),
    }
    for title, (section_fits, print_functions) in sections.items():
        print(f"\n## {title}\n")
        if section_fits.empty:
            print("No such fits are published.")
            continue
        print(section_fits.status.value_counts().to_dict(), f"{section_fits.fit_seconds.sum() / 3600:.2f} CPU-hours")
        for print_function in print_functions:
            print_function(section_fits)


if __name__ == "__main__":
    main(sys.argv[1:])

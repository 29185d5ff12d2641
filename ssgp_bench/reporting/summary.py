"""Means, standard errors, medians and ranks over resamplings."""

from collections.abc import Sequence

import numpy as np
lazy import pandas as pd

from ssgp_bench.benchmark.store.records import (
    CELL_COLUMNS,
    COLUMNS,
    FINISHED,
    METHOD_COLUMNS,
    METRIC_COLUMNS,
    RETRIED,
    SKIPPED,
    Record,
)
from ssgp_bench.reporting.analysis.ranking import rank_on_shared_data
lazy from ssgp_bench.benchmark.metrics import get_ranking_metric

SCORED = ("ok", "not_converged")  # the statuses of fits whose metrics count
UNSUCCESSFUL = ("diverged", *RETRIED)  # the statuses that lose every comparison

# The value of each metric that a diverged fit has in a median. For the other metrics it has none.
WORST_VALUES = {
    "error": np.inf,
    "mse": np.inf,
    "normalised_rmse": np.inf,
    "mse_task2": np.inf,
    "friction_sq_error": np.inf,
    "cumulative_trajectory_error": np.inf,
    "cumulative_energy_error": np.inf,
    "nlpd": np.inf,
    "validation_mse": np.inf,
    "valid_time": 0.0,
}
# Built-in models with the trait `latent_states`, for tables and older records that do not store it.
SHOOTING_MODELS = ("ssgp_laplace", "ssgp_shooting", "rff_shooting", "dsymoden_shooting", "node_shooting", "delan")


def annotate_fits(frame: pd.DataFrame) -> pd.DataFrame:
    """A copy of a table of fits with every metric as a float, and the columns that rankings need.

    Adds the flags `bound`, `latent_states` and `published`, unless present. `error_metric` names the metric that ranks
    the fit's cell, and `error` is its value. It is `mse` where a scored fit predates the protocol's ranking metric.
    """
    frame = frame.reset_index(drop=True)
    frame[METRIC_COLUMNS] = frame.reindex(columns=METRIC_COLUMNS).astype(float)
    frame["variant"] = frame["variant"].fillna("")
    frame["bound"] = frame.get("bound", frame["model"] == "oracle")
    frame["latent_states"] = frame.get("latent_states", frame["model"].isin(SHOOTING_MODELS))
    frame["published"] = frame.get("published", False)
    frame["error_metric"], frame["error"] = "mse", frame["mse"]
    for protocol in frame["protocol"].unique():
        if (metric := get_ranking_metric(protocol)) != "mse":
            outdated = _find_any_in_cell(frame, frame["status"].isin(SCORED) & frame[metric].isna())
            mask = (frame["protocol"] == protocol) & ~outdated
            frame.loc[mask, "error_metric"], frame.loc[mask, "error"] = metric, frame.loc[mask, metric]
    return frame


def build_fit_table(records: Sequence[Record]) -> pd.DataFrame:
    """The annotated table of `records`, in their order, with the flags taken from their stored traits."""
    frame = pd.DataFrame([record.row for record in records], columns=COLUMNS)
    flags = {"published": [record.details.get("published", False) for record in records]}
    for trait, built_in_models in ("bound", ["oracle"]), ("latent_states", SHOOTING_MODELS):
        hashes = {record.row["settings_hash"] for record in records if record.details.get("traits", {}).get(trait)}
        flags[trait] = frame["settings_hash"].isin(hashes) | frame["model"].isin(built_in_models)
    return annotate_fits(frame.assign(**flags))


def summarise(frame: pd.DataFrame, by: Sequence[str] = CELL_COLUMNS) -> pd.DataFrame:
    """Aggregate a table of fits into one row per cell and method.

    Args:
        frame: One row per fit, as from `load_results` or `load_published`.
        by: The columns that define a group of rows; by default a cell.

    Returns:
        The columns `by`, `model`, `variant` and `settings_hash`, and the following.
        `fits` counts the attempted fits; of those, `diverged` blew up, `failed` have no result and `not_converged`
        stopped early. `skipped` counts the fits that the model declined.
        `<metric>_mean` and `_se` exclude diverged fits, and `_median` counts them at `WORST_VALUES`. The metric `error`
        is the one that ranks the cell: `mse`, or `normalised_rmse` for a file and for `hamiltonian_gp`.
        `rank` orders the methods by median `error` on shared resamplings (see `rank_on_shared_data`), in which a
        diverged or failed fit is infinite. A bound has no rank.
    """
    frame = annotate_fits(frame)
    status = frame["status"]
    groups = frame.groupby([*by, *METHOD_COLUMNS], dropna=False)
    row_indices = groups.ngroup()
    counts = pd.DataFrame(
        {
            "fits": status != SKIPPED,
            "diverged": status == "diverged",
            "failed": status.isin(RETRIED),
            "not_converged": status == "not_converged",
            "skipped": status == SKIPPED,
            "published": frame["published"],
            "bound": frame["bound"],
        }
    )
    scores = pd.DataFrame({metric: _get_scores(frame, metric) for metric in ("error", *METRIC_COLUMNS)})
    finite_scores = scores.mask(status == "diverged", axis=0).assign(fit_seconds=scores["fit_seconds"])
    finite_groups = finite_scores.groupby(row_indices)
    # pandas' median between two infinities is NaN, so a large finite value stands in for them.
    sentinel = np.finfo(float).max / 4
    medians = scores.clip(upper=sentinel).groupby(row_indices).median()
    infinite_mask = np.isposinf(finite_scores).groupby(row_indices).any()
    parts = [
        groups.size().index.to_frame(),
        counts.groupby(row_indices).sum().astype({"bound": bool}),
        finite_groups.mean().mask(infinite_mask, np.inf).add_suffix("_mean"),
        finite_groups.sem().add_suffix("_se"),
        medians.mask(medians >= sentinel / 4, np.inf).add_suffix("_median"),
    ]
    summary = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
    return summary.assign(rank=_rank_rows(frame, by, row_indices.to_numpy(), len(summary)))


def _get_scores(frame: pd.DataFrame, metric: str) -> pd.Series:
    """`metric` of each fit: its worst value if the fit diverged, and NaN if the fit has no result."""
    values = frame[metric].where(frame["status"].isin(FINISHED))
    diverged_mask = frame["status"] == "diverged"
    if metric not in WORST_VALUES or not diverged_mask.any():
        return values
    if metric not in ("error", "mse"):
        # A fit that diverged in training has no metrics, so the other fits show which ones apply to it.
        known_mask = frame[metric].notna()
        diverged_mask &= _find_any_in_cell(frame, known_mask)
        if metric not in ("mse_task2", "normalised_rmse"):  # these apply to every model
            diverged_mask &= known_mask.groupby(frame["model"]).transform("any")
    return values.mask(diverged_mask, WORST_VALUES[metric])


def _find_any_in_cell(frame: pd.DataFrame, mask: pd.Series) -> pd.Series:
    """For each fit, whether `mask` is true for any fit of its cell."""
    return mask.groupby([frame[name] for name in CELL_COLUMNS], dropna=False).transform("any")


def _rank_rows(frame: pd.DataFrame, by: Sequence[str], row_indices: np.ndarray, row_count: int) -> np.ndarray:
    """The rank (row_count,) of each summary row within its group. `row_indices` gives each fit's summary row."""
    losses = frame["error"].mask(frame["status"].isin(UNSUCCESSFUL), np.inf).mask(frame["bound"]).to_numpy()
    dataset_indices = frame.groupby([*CELL_COLUMNS, "resampling"], dropna=False).ngroup().to_numpy()
    group_indices = frame.groupby(list(by), dropna=False).ngroup()
    ranks = np.full(row_count, np.nan)
    for fit_indices in group_indices.groupby(group_indices).indices.values():
        rows, row_positions = np.unique(row_indices[fit_indices], return_inverse=True)
        datasets, dataset_positions = np.unique(dataset_indices[fit_indices], return_inverse=True)
        matrix = np.full((len(rows), len(datasets)), np.nan)
        matrix[row_positions, dataset_positions] = losses[fit_indices]
        ranks[rows] = rank_on_shared_data(matrix)
    return ranks

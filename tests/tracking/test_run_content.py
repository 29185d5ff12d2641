"""The names, statuses, params and curves of runs."""

import numpy as np
import pytest

from ssgp_bench.tracking.run_content import MAX_CURVE_POINTS


def test_name_starts_with_error_and_marks_bound_and_failures(local_directory):
    outcomes = {
        "oracle": [7.838969572363112e-8] * 2,
        "hnn": [0.25, "timeout"],
        "node": ["failed"] * 2,
        "rff": ["diverged"] * 2,
        "sindy": ["skipped"] * 2,
    }
    for model, errors in outcomes.items():
        for resampling, mse in enumerate(errors):
            local_directory.write_record(model, mse, resampling)
    local_directory.log_records()
    assert {run.info.run_name: run.info.status for run in local_directory.find_runs("summary")} == {
        "7.84e-08 bound (oracle) · pendulum": "FINISHED",
        "0.25 (1/2 failed) hnn · pendulum": "FINISHED",
        "2/2 failed node · pendulum": "FAILED",
        "2/2 diverged rff · pendulum": "FAILED",
        "2/2 skipped sindy · pendulum": "FINISHED",
    }
    statuses = {run.info.run_name: run.info.status for run in local_directory.find_runs("fit")}
    assert statuses["timeout hnn · pendulum #1"] == statuses["diverged rff · pendulum #0"] == "FAILED"


def test_names_follow_varying_keys(tracked_directory):
    tracked_directory.write_record()
    tracked_directory.log_records()
    tracked_directory.write_record(width=128)
    tracked_directory.write_record(noise=0.2)
    tracked_directory.write_record(noise=0.2, settings_hash="edited code")
    tracked_directory.log_records()
    names = tracked_directory.list_run_names("summary")
    assert len(set(names)) == 4
    assert [set(name.split()) >= {"noise=0.1", "width=8"} for name in names].count(True) == 1
    assert sum("settings_hash=" in name for name in names) == 2


def test_users_file_is_named_by_its_ranking_metric(local_directory):
    cell = {"protocol": "holdout", "system": "swing.csv", "friction": None, "noise": None, "freq": None}
    local_directory.write_record(mse=30.0, normalised_rmse=0.02, **cell)
    local_directory.log_records()
    assert local_directory.list_run_names("summary") == ["0.02 hnn · swing.csv"]


def test_filter_matches_number_as_typed(tracked_directory):
    tracked_directory.write_record(freq=10.0, friction=0.0)
    experiment_ids = tracked_directory.log_records()
    filter_string = "params.freq = '10' and params.friction = '0' and params.`model.width` = '8'"
    runs = tracked_directory.client.search_runs(experiment_ids, filter_string)
    assert sorted(run.data.tags["kind"] for run in runs) == ["fit", "summary"]


@pytest.mark.parametrize("best_index", [0, 1, 137, 398, 399])
def test_learning_curve_keeps_best_checkpoint(local_directory, best_index):
    steps = 5.0 * np.arange(1, 401)
    errors = np.where(np.arange(400) == 200, np.nan, 0.188)
    errors[best_index] = 0.092
    curves = {"learning_curve": np.column_stack([steps, 1 / steps, errors]).astype(np.float32)}
    local_directory.write_record(curves=curves, validation_mse=0.092)
    local_directory.log_records()
    run_id = local_directory.find_runs("fit")[0].info.run_id
    history = local_directory.client.get_metric_history(run_id, "validation_error")
    lowest = min(history, key=lambda point: point.value)
    assert (lowest.step, lowest.value) == (steps[best_index], pytest.approx(0.092))
    assert len(history) <= MAX_CURVE_POINTS
    assert {5, 2000} <= {point.step for point in history}

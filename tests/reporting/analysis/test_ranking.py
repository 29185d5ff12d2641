import numpy as np
import pytest
from fixtures.records import build_records
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import stats

from ssgp_bench.reporting.analysis.fit_groups import FitGroup
from ssgp_bench.reporting.analysis.ranking import rank_on_shared_data
from ssgp_bench.reporting.analysis.standings import find_lead, rank_methods
from ssgp_bench.reporting.summary import build_fit_table, summarise


def get_ranks(records):
    summary = summarise(build_fit_table(records))
    return dict(zip(summary["model"] + summary["variant"], summary["rank"], strict=True))


def get_standings(records):
    return {row["model"]: row for row in rank_methods(FitGroup.from_fits(build_fit_table(records)))}


@given(arrays(float, array_shapes(min_dims=2, max_dims=2), elements=st.sampled_from([0.0, 1.0, 2.5, 7.0, np.inf])))
def test_complete_data_give_ranks_of_medians(losses):
    losses[0, 0] = 1.0
    np.testing.assert_array_equal(rank_on_shared_data(losses), stats.rankdata(np.median(losses, axis=1), method="min"))


def test_variant_that_loses_shared_resampling_is_second():
    records = build_records({"mine": [0.5]}) + build_records({"mine": [0.6, 0.1, 0.1]}, variant=" width=8")
    assert get_ranks(records) == {"mine": 1, "mine width=8": 2}


def test_method_with_one_resampling_does_not_reorder_others():
    ranks = get_ranks(build_records({"a": [2.0, 1.0, 1.0], "b": [1.0, 2.0, 2.0], "c": [9.0]}))
    assert ranks == {"a": 1, "b": 2, "c": 3}


def test_method_without_shared_data_has_no_rank():
    losses = np.array([[1.0, np.nan], [2.0, np.nan], [np.nan, 0.1]])
    np.testing.assert_array_equal(rank_on_shared_data(losses), [1, 2, np.nan])


@pytest.mark.parametrize("status", ["failed", "timeout", "diverged"])
def test_unsuccessful_fit_counts_as_loss(status):
    ranks = get_ranks(build_records({"a": [0.01, status, status], "b": [1.0] * 3, "c": [status] * 3}))
    assert ranks == {"b": 1, "a": 2, "c": 2}


def test_skipped_fit_is_neither_ranked_nor_failed():
    summary = summarise(build_fit_table(build_records({"a": ["skipped"], "b": [1.0]}))).set_index("model")
    assert summary.loc["a", ["fits", "failed", "skipped"]].tolist() == [0, 0, 1]
    np.testing.assert_array_equal(summary["rank"], [np.nan, 1])


def test_file_is_ranked_by_normalised_error_unless_a_record_lacks_it():
    file_cell = {"protocol": "holdout", "friction": None, "noise": None}
    records = build_records({"a": [1.0]}, normalised_rmse=0.9, **file_cell)
    records += build_records({"b": [2.0]}, normalised_rmse=0.1, **file_cell)
    assert get_ranks(records) == {"a": 2, "b": 1}
    assert get_ranks(records + build_records({"c": [3.0]}, **file_cell)) == {"a": 1, "b": 2, "c": 3}


def test_uncontested_cell_does_not_count_in_standings():
    errors = {"ssgp_laplace": [0.01], "dsymoden": [0.1], "hnn": [1.0], "oracle": [1e-3]}
    records = [record for freq in (3.0, 5.0, 10.0) for record in build_records(errors, freq=freq)]
    standings = get_standings(records + build_records({"hnn": [1e-9]}, freq=20.0))
    assert list(standings) == list(errors)
    assert [standings["hnn"][name] for name in ("cells", "wins", "mean_rank", "error")] == [3, 0, 3, 1.0]


def test_standings_compare_methods_on_shared_cells():
    records = build_records({"ssgp": [1.0], "hnn": [2.0], "mine": [1.5]})
    standings = get_standings(records + build_records({"ssgp": [100.0], "hnn": [200.0]}, freq=3.0))
    assert list(standings) == ["ssgp", "mine", "hnn"]
    assert [row["error"] for row in standings.values()] == pytest.approx([10, 1.5, 20])


def test_overrides_of_system_do_not_split_methods():
    records = build_records({"a": [1.0, 2.0], "b": [4.0, 8.0]})
    records += build_records({"a": [1.0, 2.0], "b": [4.0, 8.0]}, variant="system.parameters.m=2", data_hash="e" * 16)
    for record in records:
        record.row["settings_hash"] = record.row["model"]
    [system] = FitGroup.from_fits(build_fit_table(records)).split_systems()
    lead = find_lead(system)
    assert (lead.leader["label"], lead.leader["wins"], lead.comparison.ratio) == ("a", 2, pytest.approx(4))

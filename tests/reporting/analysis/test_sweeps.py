from itertools import product
from pathlib import Path

import pytest
from fixtures.records import build_records

from ssgp_bench.errors import InputError
from ssgp_bench.reporting.analysis.report_data import ReportData

ERRORS = {"ssgp": [0.1], "hnn": [1.0]}


def build_grid(**values):
    cells = (dict(zip(values, point, strict=True)) for point in product(*values.values()))
    return [record for cell in cells for record in build_records(ERRORS, **cell)]


def list_sweeps(records, **options):
    return [(sweep.key, sweep.values) for sweep in ReportData(records, Path(), **options).sweeps]


@pytest.mark.parametrize(
    ("key", "values"),
    [("noise", [0.05, 0.1, 0.2]), ("freq", [3.0, 5.0, 10.0]), ("seed", [0, 1]), ("friction", [0.0, 0.05, 0.2])],
)
def test_one_varying_key_gives_one_sweep(key, values):
    assert list_sweeps(build_grid(**{key: values[::-1]})) == [(key, values)]


def test_single_cell_gives_one_point():
    assert list_sweeps(build_grid()) == [("trajectories", [20])]


def test_setting_is_in_numeric_order_and_other_models_are_constant():
    records = build_records({"ssgp": [0.1]}) + build_records({"hnn": [1.0]}, details={"settings": {"width": 16}})
    records += [record for width in (128, 8) for record in build_records({"hnn": [1.0]}, variant=f"width={width}")]
    [sweep] = ReportData(records, Path()).sweeps
    assert (sweep.key, sweep.values) == ("model.width", [8, 16, 128])
    assert {(row["label"], row["x"]) for row in sweep.group.rows} == {
        ("SSGP", None),
        *(("HNN", x) for x in sweep.values),
    }


def test_system_parameter_is_one_series_per_model():
    records = []
    for mass in 1, 2, 10:
        records += build_records(ERRORS, variant=f"system.parameters.m={mass}", data_hash=f"{mass:x}" * 16)
    for record in records:
        record.row["settings_hash"] = record.row["model"]
    [sweep] = ReportData(records, Path()).sweeps
    assert (sweep.key, sweep.values, sweep.group.get_values("label")) == (
        "system.parameters.m",
        [1, 2, 10],
        ["SSGP", "HNN"],
    )


def test_paper_grid_gives_figure_3_for_each_frequency():
    counts, frequencies = [10, 15, 20, 30, 50], [3.0, 5.0, 10.0]
    records = build_grid(system=["pendulum", "duffing"], friction=[0.0, 0.05], trajectories=counts, freq=frequencies)
    assert list_sweeps(records) == [("trajectories", counts)] * 3 + [("freq", frequencies)]
    assert list_sweeps(records, sweep_key="freq") == [("freq", frequencies)] * 5
    with pytest.raises(InputError, match=r"against=noise does not vary.*trajectories, freq, friction"):
        list_sweeps(records, sweep_key="noise")


def test_two_sweeps_from_one_cell_give_two_figures():
    records = build_grid(noise=[0.05, 0.1, 0.2]) + build_grid(freq=[3.0])
    assert list_sweeps(records) == [("noise", [0.05, 0.1, 0.2]), ("freq", [3.0, 5.0])]

from pathlib import Path

import pytest
from fixtures.records import build_records

from ssgp_bench.reporting.analysis.method_labels import (
    BOUND_TRAINING,
    OTHER_TRAINING,
    PAPER_TRAINING,
    SHOOTING_TRAINING,
)
from ssgp_bench.reporting.analysis.report_data import ReportData
from ssgp_bench.reporting.html.error_sections import build_paired_section, build_sweep_section
from ssgp_bench.reporting.tables.model_tables import build_calibration_table, build_friction_table, build_traits_table
from ssgp_bench.reporting.tables.ranking_tables import build_cell_table


def build_report(records, **options):
    return ReportData(records, Path(), **options)


def get_columns(table, *headers):
    return table.text[list(headers)].to_numpy().tolist()


def test_reference_table_has_ratios_marks_and_bold_best():
    report = build_report(
        build_records({"mine": [1.0, 2.0, 3.0], "ssgp": [0.1, 0.21, 0.29], "hnn": [2.0, 1.0, 3.1]}), reference="mine"
    )
    table = build_cell_table(report, report.results)
    ratios = {model: text.split()[0] for model, text in get_columns(table, "Model", "÷ mine")}
    assert ratios == {"SSGP": "0.10†", "HNN": "1.0", "mine": "–"}
    assert {row_index for row_index, _ in table.bold_cells} == {0}
    assert {(0, "Model"), (0, "MSE"), (0, "Task 2 MSE")} <= set(table.bold_cells)
    assert table.name.endswith("vs mine")


def test_reference_is_default_variant_in_latest_version():
    records = build_records({"mine": [1.0]}, settings_hash="aaaaaa", details={"finished": 1})
    records += build_records({"mine": [2.0]}, settings_hash="bbbbbb", details={"finished": 2})
    records += build_records({"mine": [3.0]}, variant="width=8", details={"finished": 3})
    report = build_report(records, reference="mine")
    assert report.find_reference(report.results)["label"] == "mine (#bbbbbb)"


def test_ratios_to_reference_are_pooled_over_shared_cells():
    records = build_records({"mine": [1.0, 2.0], "ssgp": [2.0, 4.0]}) + build_records({"ssgp": [1e9]}, freq=10.0)
    records += build_records({"mine": [1.0, 2.0], "ssgp": [8.0, 16.0]}, freq=3.0)
    section = build_paired_section(build_report(records, reference="mine"))
    [table] = [item for item in section.items if item.name.startswith("ratios")]
    assert table.data["ratio"].tolist() == pytest.approx([4, 4])
    assert {table.text["Model"][row_index] for row_index, _ in table.bold_cells} == {"mine"}


def test_cell_table_groups_rows_by_training():
    errors = {
        "hnn": [0.1],
        "node_shooting": [0.2],
        "sindy": [0.3],
        "ssgp": [0.4],
        "ssgp_laplace": [0.05],
        "oracle": [0],
    }
    report = build_report(build_records(errors))
    table = build_cell_table(report, report.results)
    assert table.text["Rank"].tolist() == ["1", "3", "2", "5", "4", "–"]
    assert table.row_groups == [*[SHOOTING_TRAINING] * 2, *[PAPER_TRAINING] * 2, OTHER_TRAINING, BOUND_TRAINING]


def test_sweep_table_has_column_for_each_value():
    records = build_records({"ssgp": [0.5]}, friction=0.0)
    for width, error in (128, 0.25), (8, 2.0):
        records += build_records({"hnn": [error]}, friction=0.0, variant=f"width={width}")
    _, table = build_sweep_section(build_report(records)).items
    assert table.title.startswith("Error against width of HNN: pendulum")
    assert table.text.to_dict("list") == {
        "Model": ["SSGP", "HNN"],
        "width=8": ["0.500", "2.00"],
        "width=128": ["0.500", "0.250"],
    }
    assert table.bold_cells == {(0, "width=8"), (1, "width=128")}


def test_traits_table_follows_declared_traits():
    records = build_records({"hnn": [1.0]}) + build_records({"mine": [1.0]}, details={"traits": {"uncertainty": True}})
    text = build_traits_table(build_report(records)).text
    assert text.to_numpy().tolist() == [["HNN", "hnn", "✓", "", "", ""], ["mine", "mine", "", "", "", "✓"]]


def test_friction_table_pools_dissipative_cells_beside_paper_values():
    records = build_records({"ssgp": [0.1], "hnn": [1.0]}) + build_records({"ssgp": [0.3]}, freq=3.0)
    records += build_records({"ssgp": [9.0]}, friction=0.0) + build_records({"ssgp": [5.0]}, protocol="printed")
    records += build_records({"ssgp": [2.0], "dsymoden": [1.0]}, variant="budget=quick")
    report = build_report(records)
    table = build_friction_table(report, report.suites[0])
    assert "protocol released" in table.title
    assert get_columns(table, "Model", "Ours × 10³", "Paper × 10³") == [
        ["SSGP", "0.50 ± 0.40", "0.519"],  # squared errors of 1e-4 and 9e-4
        ["SSGP (budget=quick)", "40.0", "–"],
        ["D-SymODEN (budget=quick)", "10.0", "1.010"],
        ["D-HNN", "not run", "2.486"],
        ["always guess zero", "2.50", "–"],
    ]


def test_friction_table_separates_noise_levels_and_reports_failures():
    report = build_report(build_records({"ssgp": [0.1]}) + build_records({"ssgp": ["failed"]}, noise=0.2))
    table = build_friction_table(report, report.results)
    rows = zip(table.row_groups, get_columns(table, "Model", "Ours × 10³"), strict=True)
    assert [(group, error) for group, (model, error) in rows if model == "SSGP"] == [
        ("pendulum, noise 0.1", "0.100"),
        ("pendulum, noise 0.2", "failed"),
    ]


def test_calibration_counts_friction_intervals_that_contain_truth():
    records = build_records({"ssgp": [0.1] * 3}, coverage=0.9, nlpd=-1.0, friction_low=0.04, friction_high=0.06)
    records[1].row |= {"friction_low": 0.055, "coverage": 1.0}
    records[2].row |= {"friction_coverage": 0.5, "coverage": 0.95}
    report = build_report(records)
    table = build_calibration_table(report, report.results)
    assert get_columns(table, "Coverage, %", "Friction in its interval") == [["95.0 ± 2.9", "1.5 of 3"]]


def test_mean_that_excludes_fits_is_not_bold():
    report = build_report(build_records({"ssgp": [0.1, 0.2, "diverged"], "hnn": [1.0, 2.0, "failed"]}))
    assert build_cell_table(report, report.results).bold_cells == {(0, "Model"), (0, "Median")}

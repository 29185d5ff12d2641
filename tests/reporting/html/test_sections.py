from pathlib import Path

import pytest
from fixtures.records import build_records

from ssgp_bench.reporting.analysis.report_data import ReportData
from ssgp_bench.reporting.html.completeness import build_completeness_section
from ssgp_bench.reporting.html.overview_sections import build_overview_section
from ssgp_bench.reporting.html.page import build_file_stem


def test_overview_names_best_model_lead_and_significance_for_each_system():
    records = build_records({"ssgp": [1.0, 2.0, 3.0], "hnn": [4.0, 8.1, 11.9], "node": [9.0, 99.0, 99.0]})
    records += build_records({"ssgp": [2.0, 2.0, 3.0], "hnn": [1.0, 4.0, 1.5]}, system="duffing")
    section = build_overview_section(ReportData(records, Path()))
    assert section.text.startswith("This report compares SSGP, NODE and HNN on pendulum and duffing")
    pendulum, duffing = section.notes
    for text in "SSGP is best", "runner-up, HNN, on 3 of 3", "4.0 times", "The lead is significant":
        assert text in pendulum
    for text in "HNN is best", "on 2 of 3", "The lead is not significant":
        assert text in duffing
    assert {"Cell", "Protocol", "Task 2"} <= section.definitions.keys()


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        ({"ssgp": [1.0], "hnn": [2.0]}, "One resampling cannot show"),
        ({"ssgp": [1.0, 2.0], "hnn": [1.0, 2.0]}, "SSGP ties with HNN"),
        ({"ssgp": [1.0, 2.0], "hnn": ["failed"] * 2}, "on 2 of 2 shared datasets. The lead is not significant"),
        ({"ssgp": [1.0], "oracle": [0.1]}, "no two models were ranked"),
    ],
)
def test_overview_does_not_overstate_lead(errors, expected):
    assert expected in build_overview_section(ReportData(build_records(errors), Path())).notes[0]


def test_latest_version_of_edited_model_is_named():
    records = build_records({"mine": [0.1]}, settings_hash="aaaaaa", details={"finished": 2})
    records += build_records({"mine": [0.2]}, settings_hash="bbbbbb", details={"finished": 1})
    assert build_overview_section(ReportData(records, Path())).notes[-1].endswith("The latest is mine (#aaaaaa).")


def test_missing_failed_and_skipped_fits_are_listed():
    planned = build_records({"ssgp": [0.1, "timeout"], "hnn": [1.0, 1.0], "node": [1.0]})
    skipped = build_records({"dhnn": ["skipped"] * 2}, message="cannot take measured inputs")
    report = ReportData(planned[:3] + skipped, Path())
    section = build_completeness_section(report, [record.row for record in planned], ["x.npz is damaged"])
    for text in (
        "x.npz is damaged",
        "not yet run: 2 fits",
        "no result: 1 fit",
        "29 of the paper's 30",
        "1 of 2 fits of HNN",
        "skipped D-HNN: it cannot take measured inputs",
    ):
        assert text in " ".join(section.notes)
    counts = section.items[0].data.set_index("model")[["ok", "timeout", "skipped", "missing"]].T.to_dict("list")
    assert counts == {"ssgp": [1, 1, 0, 0], "hnn": [1, 0, 0, 1], "dhnn": [0, 0, 2, 0], "node": [0, 0, 0, 1]}


def test_different_names_give_different_portable_stems():
    names = ["a b", "a-b", "A b", "a/b", "a_b", "é", "è", "x" * 300, "x" * 301]
    stems = [build_file_stem(name) for name in names] + [build_file_stem("a b", identity) for identity in (1, 2)]
    assert len(set(stems)) == len(stems)
    assert all(stem.isascii() and stem == stem.lower() and "/" not in stem and len(stem) < 130 for stem in stems)
    assert stems[0] == "a-b"


def test_many_systems_get_table_of_leaders():
    records = build_records({"ssgp": [1.0]}, system="alone")
    for index in range(1, 6):
        records += build_records({"ssgp": [2.5, 2.5], "hnn": [index, index]}, system=f"system{index}")
    section = build_overview_section(ReportData(records, Path()))
    assert len(section.notes) == 4
    assert section.items[0].text["Best"].tolist() == ["–", "HNN", "HNN", "SSGP", "SSGP", "SSGP"]
    assert section.items[0].data["ratio"][1:].tolist() == pytest.approx([2.5, 1.25, 1.2, 1.6, 2])

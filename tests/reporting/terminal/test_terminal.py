import io
import sys
from itertools import product

import pytest
from fixtures.records import build_records
from rich.console import Console

from ssgp_bench.benchmark.store.results import build_frame
from ssgp_bench.reporting.analysis.method_labels import DISPLAY_NAMES
from ssgp_bench.reporting.terminal.progress import create_console, format_cell_name
from ssgp_bench.reporting.terminal.summary_tables import print_summary

MODELS = [model for model in DISPLAY_NAMES if model not in ("delan", "sindy")]


def capture_summary(records, width=80):
    console = Console(file=io.StringIO(), width=width)
    print_summary(build_frame(record.row for record in records), console)
    return console.file.getvalue()


def test_default_cell_is_one_table_at_80_columns():
    errors = {model: [2e-4 * 2**index, 4e-4 * 2**index] for index, model in enumerate(["oracle", *MODELS[:-1]])}
    text = capture_summary(build_records(errors))
    assert "protocol released" in text
    lines = [line for line in text.splitlines() if "±" in line and "standard" not in line]
    assert [line.split()[0] for line in lines] == MODELS
    assert lines[-1].startswith("oracle (bound)")
    assert "0.0012 ± 0.0004" in lines[1]
    assert (
        text.index("by shooting:") < text.index("node_shooting") < text.index("as in the paper:") < text.index("rff ")
    )


@pytest.mark.parametrize(
    ("errors", "expected"),
    [([2.0, 4.1, 5.9], "The lead is significant"), ([4.0, 1.0, 6.0], "The lead is not significant")],
)
def test_significance_of_lead_is_printed(errors, expected):
    text = " ".join(capture_summary(build_records({"ssgp": [1.0, 2.0, 3.0], "hnn": errors})).split())
    assert "ssgp is best. It beats the runner-up, hnn," in text
    assert expected in text


def test_skipped_models_are_listed_with_reason():
    text = capture_summary(
        build_records({"ssgp": [0.1]}) + build_records({"hnn": ["skipped"]}, message="needs momenta")
    )
    assert "Skipped hnn: it needs momenta." in text
    assert text.count("hnn") == 1


def test_numbers_are_not_cut_on_narrow_terminal():
    text = capture_summary(build_records({"ssgp": [0.2, 0.4]}, variant="spectral_points=[100,250], window=9"), width=40)
    assert max(map(len, text.splitlines())) <= 40
    assert all(number in text for number in ("0.30 ± 0.10", "0.60 ± 0.20", "0.080 ± 0.010"))


def test_large_sweep_prints_standings_for_each_system():
    cells = product(["pendulum", "duffing"], [0.0, 0.05], [10, 15, 20, 30, 50], [3.0, 5.0, 10.0])
    errors = {"ssgp": [0.1], "hnn": [1.0]}
    text = capture_summary(
        [one for s, r, n, f in cells for one in build_records(errors, system=s, friction=r, trajectories=n, freq=f)]
    )
    assert len(text.splitlines()) < 30
    assert text.count("protocol released") == text.count("\n30 cells") == 2


def test_omitted_systems_are_counted():
    text = capture_summary([one for index in range(16) for one in build_records({"ssgp": [0.1]}, system=f"s{index}")])
    assert "4 more cells not shown" in text


def test_variants_and_versions_have_distinct_labels():
    records = build_records({"ssgp": [0.1]}, settings_hash="aaaaaa1") + build_records(
        {"ssgp": [0.2]}, settings_hash="bbbbbb1"
    )
    text = capture_summary(records + build_records({"ssgp": [0.3]}, variant="window=9"))
    assert all(label in text for label in ("ssgp (#aaaaaa)", "ssgp (#bbbbbb)", "ssgp (window=9)"))


def test_long_variant_moves_to_footnote():
    variant = "latent_starts=false, kernel=[potential,kinetic]"
    records = build_records({"ssgp": [0.1, 0.2]}) + build_records({"ssgp": [1.0, 2.0]}, variant=variant)
    lines = capture_summary(records).splitlines()
    assert lines[lines.index(f"¹ ssgp ({variant})") - 1].startswith("ssgp¹ ")


def test_names_are_not_markup():
    text = capture_summary(build_records({"[/red]:smile:": [0.1]}, system="[bold]x[/]"))
    assert "[/red]:smile:" in text
    assert "[bold]x[/]" in text


@pytest.mark.parametrize(("encoding", "expected"), [("ascii", "0.30 +/- 0.10"), ("cp1252", "0.30 ± 0.10")])
def test_console_without_utf8_gets_transliterated_text(monkeypatch, encoding, expected):
    stream = io.TextIOWrapper(io.BytesIO(), encoding=encoding, write_through=True)
    monkeypatch.setattr(sys, "stdout", stream)
    records = build_records({"ssgp": [0.2, 0.4], "hnn": ["diverged"] * 2}, system="振")
    print_summary(build_frame(record.row for record in records), create_console())
    print(format_cell_name(records[0].row))
    text = stream.buffer.getvalue().decode(encoding)
    assert all(part in text for part in (expected, " inf ", "sigma=0.1", r"\u632f"))


def test_common_override_is_stated_once():
    records = build_records({"ssgp": [0.1]}, variant="budget=quick")
    text = capture_summary(records + build_records({"hnn": [1.0]}, variant="budget=quick width=8"))
    assert text.count("budget=quick") == 1
    assert "hnn (width=8)" in text


def test_significant_lead_on_one_recording_is_qualified():
    errors = {"ssgp": [1.0, 2.0, 3.0], "hnn": [2.0, 4.1, 5.9]}
    text = capture_summary(build_records(errors, protocol="holdout", friction=None, noise=None))
    assert "share one recording" in " ".join(text.split())

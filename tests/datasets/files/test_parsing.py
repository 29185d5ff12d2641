import numpy as np
import pandas as pd
import pytest
import scipy.io
import xlwt
from hypothesis import given, settings
from hypothesis import strategies as st

from ssgp_bench import InputError, read_trajectories
from ssgp_bench.datasets.files.parsing import formats
from ssgp_bench.datasets.files.reader import read_recording
from ssgp_bench.datasets.files.table import read_table

CLEAN = "trajectory,t,q,p\n2,0,1.5,-2\n2,0.5,1234.25,0.125\n10,0,-0.5,3\n10,0.25,0.75,4\n"
TIMES = [0, 0.5, 0, 0.25]
STATES = [[1.5, -2], [1234.25, 0.125], [-0.5, 3], [0.75, 4]]
HEADER, *ROWS = CLEAN.splitlines(keepends=True)
BODY = "".join(ROWS)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def append_notes(*notes):
    return "".join(f"{line},{note}\n" for line, note in zip(CLEAN.splitlines(), ["note", *notes], strict=True))


EQUIVALENT_FILES = {
    "clean": CLEAN,
    "semicolons and decimal commas": EUROPEAN,
    "points for thousands": EUROPEAN.replace("1234", "1.234"),
    "commas for thousands": CLEAN.replace("1234.25", '"1,234.25"'),
    "spaces for thousands": EUROPEAN.replace("1234", "1 234"),
    "quoted decimal commas": '"' + EUROPEAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal commas": EUROPEAN.replace(";", "\t"),
    "spaces and decimal commas": EUROPEAN.replace(";", " "),
    "aligned with spaces": "# " + CLEAN.replace(",", "   "),
    "spaces before units": "run time (s) q [m] p\n" + BODY.replace(",", " "),
    "tabs mixed with spaces": "".join(line.replace(",", "\t", 2).replace(",", " ") for line in [HEADER, *ROWS]),
    "tabs and numbers in notes": append_notes(*["bob 1234 of 5678"] * 4).replace(",", "\t"),
    "markdown": "".join(f"|{line.strip().replace(',', '|')}|\n" for line in [HEADER, "--,--,--,--", *ROWS]),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR line ends": CLEAN.replace("\n", "\r"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "letter case and units": " Trajectory , Time (s),Q [rad],P [rad/s]\n" + BODY,
    "row of units": HEADER + "-,s,rad,1/s\n" + BODY,
    "units in cells": HEADER + "".join(row.replace("\n", " m/s\n") for row in ROWS),
    "empty rows": "\n,,,\n" + CLEAN.replace("\n", "\n\n,,,\n"),
    "title": "q and p over t, by trajectory\nRecorded;Monday\n\n" + EUROPEAN,
    "title with column names": "angle versus time for each run\n" + CLEAN.replace(",", " "),
    "metadata": "Time,10:00:00\nPosition,lab 3\nRange,0,10\n" + CLEAN,
    "title in Shift JIS": "振り子、実験\n".encode("shift_jis") + CLEAN.encode(),
    "repeated header and comment": HEADER + "".join(ROWS[:2]) + "# second run\n" + HEADER + "".join(ROWS[2:]),
    "footer": CLEAN + "End of data\nRows:,4\n",
    "subtotal": HEADER + "".join(ROWS[:2]) + "Mean,0.25,617.875,-0.94\n" + "".join(ROWS[2:]),
    "commented-out row": CLEAN + "# 10,0.5,9,9\n",
    "reversed": HEADER + "".join(ROWS[::-1]),
    "merged label cells": CLEAN.replace("\n2,0.5", "\n,0.5").replace("\n10,0.25", "\n,0.25"),
    "ditto marks as labels": CLEAN.replace("\n2,0.5", '\n",0.5').replace("\n10,0.25", '\n",0.25'),
    "ditto marks as notes": append_notes("steel bob", '"', '"', '"'),
    "adjacent ditto marks": "a,b," + HEADER + "x,y," + ROWS[0] + "".join('",",' + row for row in ROWS[1:]),
    "unclosed quote": append_notes("", '"start', "", ""),
    "quotes around several rows": append_notes('"start', "", 'end"', ""),
    "inch marks": append_notes('5" bob', "", '6" bob', ""),
    "note of several lines": append_notes('"first line\n\nthird, line"', "", "", ""),
    "max as a note": append_notes("", "max", "", "max"),
    "index and notes": "".join(f",{line.strip()},a note\n" for line in CLEAN.splitlines()),
    "typeset minus": CLEAN.replace("-", "−"),
    "row with no observation": CLEAN + "10,7,,NA\n",
}


@pytest.mark.parametrize("content", EQUIVALENT_FILES.values(), ids=EQUIVALENT_FILES)
def test_equivalent_files_give_identical_data(read_content, content):
    data = read_content(content).data
    assert (data.labels, data.offsets.tolist()) == (("2", "10"), [0, 2, 4])
    assert (data.times.tolist(), data.states.tolist()) == (TIMES, STATES)


INVALID_FILES = {
    "text": ("Title\n\n" + CLEAN.replace("0.75", "oops"), "row 7, column 'q': 'oops' is not a number"),
    "text below a cell of two lines": (append_notes('"a\nb"', "", "", "").replace("0.75", "x"), "row 6, column 'q'"),
    "infinity": (CLEAN.replace("0.75", "inf"), "row 5, column 'q'"),
    "overflow": (CLEAN.replace("0.75", "1e999"), "row 5, column 'q'.*too large"),
    "differing units in cells": ("t,q\n0,1 m\n1,2 m\n2,3 cm\n", "row 4, column 'q'"),
    "empty": ("", "is empty"),
    "header alone": (HEADER, "is empty"),
    "duplicate title": ("t,q,q\n0,1,2\n1,2,3\n", "columns 2 and 3"),
    "decimal commas between commas": (CLEAN.replace(".", ","), "row 2: 5 cells under a header of 4"),
    "two decimal marks": (EUROPEAN.replace("0,75", "0.75"), "row 5, column 'q'.*decimal mark"),
    "ambiguous comma": ("t\tq\n0\t1,234\n1\t2,500\n", "row 2, column 'q'.*decimals or thousands"),
    "binary": (b"PK\0\0\3", "not a text file"),
}


@pytest.mark.parametrize(("content", "message"), INVALID_FILES.values(), ids=INVALID_FILES)
def test_invalid_file_is_refused_with_its_row_or_column(read_content, content, message):
    with pytest.raises(InputError, match=message):
        read_content(content)


def test_files_past_the_limits_are_refused(read_content, monkeypatch):
    monkeypatch.setattr(formats, "MAX_ROWS", 3)
    with pytest.raises(InputError, match="more than 3 rows"):
        read_content(CLEAN)
    monkeypatch.setattr(formats, "MAX_BYTES", 10)
    with pytest.raises(InputError, match="larger than"):
        read_content(CLEAN)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_titles_are_decoded(read_content, encoding):
    recording = read_content("Zeit (µs),Winkel (°),Höhe\n0,1,2\n1,2,4\n".encode(encoding), p="Höhe")
    assert recording.titles == {"t": "Zeit (µs)", "q": "Winkel (°)", "p": "Höhe"}


def test_utf8_is_preferred_where_windows_1252_also_decodes(read_content):
    assert read_content("t,q\n" + "".join(f"{t},−{t}.37\n" for t in range(40))).data.states[1, 0] == -1.37


@pytest.mark.parametrize(("delimiter", "separator"), [(";", "."), ("\t", ",")])
def test_thousands_separator_is_inferred_from_adjacent_rows(read_content, delimiter, separator):
    content = "t|q\n900|5\n950|7\n1_000|4\n1_050|-3\n".replace("|", delimiter).replace("_", separator)
    assert read_content(content).data.times.tolist() == [900, 950, 1000, 1050]


def test_ambiguous_point_is_reported_and_can_be_overridden(read_content):
    content = "t;q\n1.000;5\n1.050;7\n"
    assert "columns.decimal" in read_content(content).notes[-1]
    assert read_content(content, decimal="comma").data.times.tolist() == [1000, 1050]


@pytest.mark.parametrize("statistics", [["mean"], ["sum"], ["max"], ["mean", "std", "min"]], ids="-".join)
@pytest.mark.parametrize("separator", ["", "\n"], ids=["adjacent", "after an empty row"])
def test_unlabelled_summary_rows_are_left_out(read_content, oscillation, statistics, separator):
    summary = oscillation.agg(statistics).to_csv(index=False, header=False, float_format="%.4f")
    recording = read_content(oscillation.to_csv(index=False) + separator + summary)
    np.testing.assert_array_equal(recording.data.states, oscillation[["q", "p"]])
    assert f"{202 + len(separator)}" in recording.notes[-1]


def test_summary_row_may_mix_statistics(read_content, oscillation):
    summary = f"\n200,{oscillation.q.mean():.5f},{oscillation.p.max()}\n"
    assert len(read_content(oscillation.to_csv(index=False) + summary).data.times) == 200


def test_labelled_summary_row_is_left_out(read_content, oscillation):
    recording = read_content(oscillation.assign(note="").to_csv(index=False) + "9.96,1.0,2.9,Max\n")
    assert len(recording.data.times) == 200
    assert any("row 202 as a summary" in note for note in recording.notes)


def test_last_row_after_an_empty_row_is_kept(read_content, oscillation):
    assert len(read_content(oscillation.to_csv(index=False) + "\n10,0.1,1.6\n").data.times) == 201


def test_hash_starts_a_label_but_comments_out_a_time(read_content):
    assert read_content(CLEAN.replace("\n2,", "\n# 2,")).data.labels == ("# 2", "10")
    recording = read_content("t,q,p\n0,1,2\n#1,9,9\n2,3,4\n")
    assert recording.data.times.tolist() == [0, 2]
    assert "row 3, commented out" in recording.notes[-1]


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.floats(-1e30, 1e30), min_size=2, max_size=6, unique=True),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ".")]),
)
def test_numbers_round_trip_exactly(tmp_path_factory, values, style):
    path = tmp_path_factory.getbasetemp() / "exact.csv"
    pd.DataFrame({"t": np.arange(len(values)) / 4, "q": values}).to_csv(path, sep=style[0], decimal=style[1])
    assert read_trajectories(path).states[:, 0].tolist() == values


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from([*'0125.,;:#"- \t\n\n', "t", "q", "run", "t,q\n", "1,2\n", "0:01", "1/2/26", "max"])))
def test_arbitrary_text_is_read_or_raises_input_error(tmp_path_factory, tokens):
    path = tmp_path_factory.getbasetemp() / "arbitrary.csv"
    path.write_text("".join(tokens))
    try:
        data = read_trajectories(path)
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert all((np.diff(times) > 0).all() for times, _ in data)


def write_xls(frame, path):
    workbook = xlwt.Workbook()
    sheet = workbook.add_sheet("data")
    for row, cells in enumerate([frame.columns, *frame.to_numpy().tolist()]):
        for column, cell in enumerate(cells):
            sheet.write(row, column, cell)
    workbook.save(path)


WRITERS = {
    "data.xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=2, startcol=1),
    "data.ods": lambda frame, path: frame.to_excel(path, index=False, engine="odf"),
    "data.XLS": write_xls,
    "data.npz": lambda frame, path: np.savez(path, **frame, calibration=np.eye(3)),
    "vectors.mat": lambda frame, path: scipy.io.savemat(path, frame.to_dict("list") | {"author": "A"}),
    "struct.mat": lambda frame, path: scipy.io.savemat(path, {"run": frame.to_dict("list")}),
}


@pytest.mark.parametrize("name", WRITERS)
def test_binary_formats_give_the_same_data_and_refuse_damage(tmp_path, oscillation, name):
    WRITERS[name](oscillation, path := tmp_path / name)
    assert read_trajectories(path).compute_digest() == read_trajectories(oscillation).compute_digest()
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(InputError, match=f"cannot read .*{name}"):
        read_trajectories(path)


def test_matlab_variables_without_time_need_the_sampling_rate(tmp_path, oscillation):
    scipy.io.savemat(path := tmp_path / "rig.mat", {"V1": oscillation.p, "V2": oscillation.q, "gain": 2})
    with pytest.raises(InputError, match=r"columns\.sampling_rate"):
        read_trajectories(path, {"q": "V2"})
    data = read_trajectories(path, {"q": "V2", "u": "V1", "sampling_rate": 20})
    np.testing.assert_array_equal(np.c_[data.times, data.states[:, 0], data.inputs], oscillation)
    assert data.constants["gain"].tolist() == [2]


def test_matrix_variable_gives_numbered_columns(tmp_path, oscillation):
    np.savez(path := tmp_path / "rig.npz", t=oscillation.t, q=oscillation[["q", "p"]])
    np.testing.assert_array_equal(read_trajectories(path).states[:, :2], oscillation[["q", "p"]])


def test_pickled_array_is_refused(tmp_path):
    np.savez(path := tmp_path / "objects.npz", t=np.array([0, None]))
    with pytest.raises(InputError, match="cannot read"):
        read_trajectories(path)


def test_worksheet_is_selected_by_its_titles_or_by_key(tmp_path, oscillation):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as writer:
        pd.DataFrame({"part": ["a", "b"], "mass": [1, 2], "cost": [3, 4]}).to_excel(writer, sheet_name="parts")
        oscillation.to_excel(writer, sheet_name="long", index=False)
        oscillation[:50].to_excel(writer, sheet_name="short", index=False)
    recording = read_recording(path)
    assert len(recording.data.times) == 200
    assert "not 'parts', 'short'" in recording.notes[-1]
    assert [len(read_trajectories(path, {"sheet": sheet}).times) for sheet in ("short", 3)] == [50, 50]
    with pytest.raises(InputError, match="no sheet 'other'"):
        read_trajectories(path, {"sheet": "other"})


def test_worksheet_mixes_numbers_dates_and_text_with_decimal_commas(tmp_path):
    times = pd.to_datetime(["2026-03-04 23:59:59.5", "2026-03-05 00:00:00.0", "2026-03-05 00:00:00.5"])
    pd.DataFrame({"t": times, "q": [1.234, "2,5", "1.000,25"]}).to_excel(path := tmp_path / "a.xlsx", index=False)
    data = read_trajectories(path)
    assert (np.diff(data.times).tolist(), data.states[:, 0].tolist()) == ([0.5, 0.5], [1.234, 2.5, 1000.25])


def test_tracker_pixels_are_converted_to_world_coordinates(tmp_path):
    def make_frames(frames):
        entries = "".join(
            f'<property name="[{frame}]"><object>'
            + "".join(f'<property name="{name}">{value}</property>' for name, value in values.items())
            + "</object></property>"
            for frame, values in frames.items()
        )
        return f'<property name="framedata">{entries}</property>'

    # The x axis points up in the image, so the y axis points left.
    calibration = {0: {"xorigin": 100, "yorigin": 200, "angle": 90, "xscale": 50, "yscale": 50}}
    marks = {0: {"x": 100, "y": 150}, 3: {"x": 0, "y": 200}}
    (path := tmp_path / "bob.trk").write_text(
        '<object><property name="clipcontrol"><object><property name="delta_t">40</property></object></property>'
        f'<property name="coords"><object>{make_frames(calibration)}</object></property>'
        '<property name="length_unit">m</property><property name="tracks"><property name="item">'
        f'<object class="tracker.PointMass">{make_frames(marks)}</object></property></property></object>'
    )
    data = read_trajectories(path)
    np.testing.assert_allclose(np.c_[data.times, data.states[:, :2]], [[0, 1, 0], [0.12, 0, 2]], atol=1e-12)
    assert data.space.units == {"t": "s", "q1": "m", "q2": "m"}


def test_names_that_differ_in_case_are_distinct():
    table = read_table(pd.DataFrame({"t (s)": [1.0], "T (K)": [300.0]}), ["t", "T"])
    assert (table.parse_numbers("t"), table.parse_numbers("T")) == (1, 300)
    assert "T" not in read_table(pd.DataFrame({"t": [1.0]}), ["t", "T"])


def test_read_table_logs_its_notes(tmp_path, caplog):
    (path := tmp_path / "cooling.csv").write_text("t,T\n23:50:00,353\n00:10:00,340\nMean,346.5\n")
    assert np.diff(read_table(path, ["t", "T"]).parse_times("t", complete=True)) == 1200
    assert "row 4 as a summary" in caplog.text
    assert "rolls over at row 3" in caplog.text

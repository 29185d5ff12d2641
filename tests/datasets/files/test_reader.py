import hashlib
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from ssgp_bench import InputError, read_trajectories
from ssgp_bench.datasets.files.reader import read_recording


@pytest.fixture
def run_directory(tmp_path, oscillation):
    """Three runs of 20, 30 and 40 rows with a constant `length`, among files that hold no data."""
    (directory := tmp_path / "runs").mkdir()
    for number, row_count in (1, 20), (2, 30), (10, 40):
        oscillation[:row_count].assign(length=number).to_csv(directory / f"run{number}.csv", index=False)
    for name in "._run1.csv", "~$run1.xlsx", "README.txt", "photo.jpg":
        (directory / name).write_bytes(b"\0\1")
    return directory


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("t,q,p\n0,1,2\n1,2,2\n", "column 'p' is constant"),
        ("run,t,q\na,0,1\na,1,1\nb,0,2\nb,1,2\n", "column 'q' is constant"),
        ("t,angle\n0,1\n1,1\n", "column 'angle' is constant"),
        ("t,q,p\n0,,2\n1,,3\n", "column 'q' is empty"),
        ("run,t,q\na,0,1\nb,0,2\n", "more than one row"),
    ],
)
def test_recording_without_motion_is_refused(read_content, content, message):
    with pytest.raises(InputError, match=message):
        read_content(content)


def test_missing_cells_are_kept_and_omissions_logged(tmp_path, caplog):
    (path := tmp_path / "data.csv").write_text("t,q,p,volts\n0,1,,5\n1,n/a,2,6\n,9,9\n2,3,4\n")
    np.testing.assert_array_equal(read_trajectories(path).states, [[1, np.nan], [np.nan, 2], [3, 4]])
    assert "left out row 4" in caplog.text
    assert "not using the column(s) 'volts'" in caplog.text


def test_canonical_columns_log_nothing_and_keep_the_version_1_digest(oscillation, caplog):
    arrays = oscillation.t.to_numpy(), oscillation[["q", "p"]].to_numpy(), np.array([0, 200], np.int64)
    expected = hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]
    assert read_trajectories(oscillation).compute_digest() == expected
    assert read_trajectories(oscillation.assign(p=np.nan)).positions_only
    assert not caplog.text
    assert read_trajectories(oscillation.rename(columns={"p": "v"})).compute_digest() != expected


def test_frame_variants_give_identical_data(oscillation):
    frame = oscillation.assign(trajectory=np.repeat([2.0, 10.0], 100), t=pd.to_timedelta(np.arange(200) * 50, "ms"))
    variants = frame.set_index(["trajectory", "t"]), frame.set_index("t").rename_axis(None), frame.convert_dtypes()
    for source in frame, frame.astype(str), frame.astype(object), *variants:
        data = read_trajectories(source)
        assert data.labels == ("2", "10")
        np.testing.assert_array_equal(np.c_[data.times, data.states], oscillation)


def test_arrays():
    states, times = np.random.default_rng(0).normal(size=(3, 5, 4)), np.arange(5.0)
    data = read_trajectories(states, t=times)
    np.testing.assert_array_equal(data.states, states.reshape(-1, 4))
    assert data.offsets.tolist() == [0, 5, 10, 15]
    assert read_trajectories(states, t=times + np.arange(3)[:, None]).times[-1] == 6
    assert len(read_trajectories(states[0].tolist(), t=times)) == 1
    assert read_trajectories(states[0, :, 0], t=times).positions_only
    for source, t, message in (states, None, "needs its times"), (states[..., :3], times, "odd"), (states, [0], "got"):
        with pytest.raises(InputError, match=message):
            read_trajectories(source, t=t)


@pytest.mark.parametrize("dtype", ["datetime64[ms]", "timedelta64[ms]"])
def test_array_times_are_seconds_and_masked_states_are_missing(dtype):
    states = np.ma.masked_equal([[1, 2], [9, 3], [4, 5]], 9)
    data = read_trajectories(states, t=np.array([0, 500, 1000], dtype))
    np.testing.assert_array_equal(np.c_[data.times, data.states], [[0, 1, 2], [0.5, np.nan, 3], [1, 4, 5]])


def test_directory_glob_and_list_give_one_trajectory_per_file(run_directory):
    paths = [run_directory / f"run{number}.csv" for number in (1, 2, 10)]
    for source in run_directory, f"{run_directory}/*.csv", paths, [paths[0], f"{run_directory}/run[2]*", paths[2]]:
        recording = read_recording(source)
        assert (recording.data.labels, recording.data.offsets.tolist()) == (("run1", "run2", "run10"), [0, 20, 50, 90])
        assert recording.data.constants["length"].tolist() == [1, 2, 10]
        assert recording.paths == tuple(paths)
        assert recording.describe_rows([0, 21, 22]) == f"{paths[0]}, row 2; {paths[1]}, rows 3, 4"
    assert "not reading 'README.txt', 'photo.jpg'" in read_recording(run_directory).notes[-1]


def test_frames_in_a_list_are_labelled_by_index(oscillation):
    data = read_trajectories([oscillation, oscillation.assign(run=np.repeat(["a", "b"], 100))])
    assert data.labels == ("0", "1/a", "1/b")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("t,q,p,length\n0,1,2,1\n1,x,3,1\n", r"run3\.csv, row 3, column 'q'"),
        ("t,q,length\n0,1,1\n1,2,1\n", r"run3\.csv and .*run1\.csv disagree"),
        ("t,q,p\n0,1,2\n1,2,3\n", r"run3\.csv has no column 'length'"),
    ],
)
def test_error_in_one_of_several_files_names_it(run_directory, content, message):
    (run_directory / "run3.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        read_recording(run_directory)


def test_tables_with_different_units_are_refused(oscillation):
    frames = [oscillation.rename(columns={"q": title}) for title in ("q", "q (deg)", "q (°)", "q (rad)")]
    assert read_trajectories(frames[:3]).space.units == {"q": "deg"}
    with pytest.raises(InputError, match="q is in rad against deg"):
        read_trajectories(frames)


def test_invalid_sources_are_refused(run_directory, tmp_path):
    for source, message in [
        (tmp_path, "no data file"),
        (f"{tmp_path}/*.csv", "no file matches"),
        (tmp_path / "absent.csv", "No such file"),
        ([run_directory, run_directory / "run1.csv"], "twice"),
        ([], "empty list"),
    ]:
        with pytest.raises(InputError, match=message):
            read_trajectories(source)


def test_reading_text_imports_neither_pandas_nor_scipy(run_directory):
    script = "import sys, ssgp_bench; ssgp_bench.read_trajectories(sys.argv[1]); print(*sys.modules)"
    result = subprocess.run([sys.executable, "-c", script, run_directory], capture_output=True, text=True, check=True)
    assert not {"pandas", "scipy"} & set(result.stdout.split())

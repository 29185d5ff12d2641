import numpy as np
import pandas as pd
import pytest

from ssgp_bench import InputError
from ssgp_bench.datasets.files.reader import read_recording

UNIX_TIME = pd.Timestamp("2026-03-04 22:13:20.25").timestamp()


@pytest.mark.parametrize(
    ("first", "second", "start"),
    [
        ("1700000000.25", "1700000000.75", 1700000000.25),
        ("2026-03-04 22:13:20.25", "2026-03-04T23:13:20.75+01:00", UNIX_TIME),
        ("2026-03-04T22:13:20.25Z", "2026-03-04T18:43:20.75-0330", UNIX_TIME),
        ("04.03.2026 22:13:20,25", "04.03.2026 22:13:20,75", UNIX_TIME),
        ("2026/03/04 22:13:20.25", "2026/03/04 22:13:20.75", UNIX_TIME),
        ("4 Mar 2026 22:13:20.25", "4 Mar 2026 22:13:20.75", UNIX_TIME),
        ("March 4, 2026 10:13:20.25 PM", "March 4, 2026 10:13:20.75 PM", UNIX_TIME),
        ("04/03/26 22:13:20.25", "04/03/26 22:13:20.75", UNIX_TIME),
        ("0:01:59.75", "0:02:00.25", 119.75),
        ("01:59.75", "02:00.25", 119.75),
        ("59:59.75", "00:00.25", 3599.75),
        ("23:59:59.75", "00:00:00.25", 86399.75),
        ("12:59:59.75", "01:00:00.25", 46799.75),
        ("23:59:59.75", "1 day, 0:00:00.25", 86399.75),
    ],
)
def test_time_stamps_become_seconds(read_content, first, second, start):
    assert read_content(f't;q\n"{first}";1\n"{second}";2\n').data.times.tolist() == [start, start + 0.5]


def test_date_is_ambiguous_only_if_the_intervals_differ(read_content):
    content = "t,q\n04/03/2026,1\n05/03/2026,2\n"
    with pytest.raises(InputError, match=r"row 3.*columns\.date_order"):
        read_content(content)
    assert np.diff(read_content(content, date_order="dmy").data.times) == 86400
    assert np.diff(read_content(content, date_order="mdy").data.times) == 30 * 86400
    assert np.diff(read_content(content.replace("05/03", "13/03")).data.times) == 9 * 86400
    midnight = "t,q\n3/4/2026 23:59:58,1\n3/4/2026 23:59:59,2\n3/5/2026 00:00:00,3\n"
    assert np.diff(read_content(midnight).data.times).tolist() == [1, 1]


@pytest.mark.parametrize(
    "cell", ["2026-02-30 10:00:01", "2026-02-03 10:61:00", "10:00:01", "2026-02-03 10:00:01:15", "soon"]
)
def test_invalid_time_is_refused_with_its_row(read_content, cell):
    with pytest.raises(InputError, match="row 3, column 't'"):
        read_content(f"t,q\n2026-02-03 10:00:00,1\n{cell},2\n2026-02-03 10:00:02,3\n")


def test_separate_date_column_adds_its_days(read_content):
    content = "Date,Time,q\n2026-03-04,10:00:00,1\n2026-03-04,11:00:00,2\n2026-03-06,09:00:00,3\n"
    assert np.diff(read_content(content).data.times).tolist() == [3600, 46 * 3600]


def test_long_forward_step_is_not_a_rollover(read_content):
    assert read_content("t,q\n0:00:00,1\n0:00:01,2\n23:30:00,3\n").data.times[-1] == 23.5 * 3600


def test_two_clock_fields_are_hours_and_minutes_on_request(read_content):
    content = "t,q\n10:05,1\n10:07,2\n"
    assert "mm:ss" in read_content(content).notes[-1]
    data = read_content(content, time_unit="min").data
    assert (data.times.tolist(), data.space.units["t"]) == ([605, 607], "min")


def test_date_serials_become_seconds(oscillation):
    frame = oscillation.assign(t=46085.5 + oscillation.t / 86400)
    recording = read_recording(frame)
    np.testing.assert_allclose(recording.data.times - recording.data.times[0], oscillation.t, atol=1e-5)
    assert "count days" in recording.notes[-1]
    assert read_recording(frame, {"time_unit": "d"}).data.times[0] == 46085.5
    assert read_recording(oscillation.assign(t=46085.5 + oscillation.t)).data.times[0] == 46085.5


def test_wrapping_counter_is_refused_or_unwrapped():
    ticks = 60_000 + 50 * np.arange(200) + np.random.default_rng(0).integers(0, 5, 200)
    frame = pd.DataFrame({"t": ticks % 2**16, "q": np.cos(0.003 * ticks)})
    with pytest.raises(InputError, match=r"row 111.*jumps back.*columns\.clock=wrap"):
        read_recording(frame)
    assert read_recording(frame, {"clock": "wrap"}).data.times.tolist() == ticks.tolist()


@pytest.mark.parametrize("offset", [0, 0.002, 0.025])
def test_restarting_clock_is_refused_or_split(oscillation, offset):
    frame = pd.concat([oscillation, oscillation.assign(t=oscillation.t + offset, q=-oscillation.q)])
    with pytest.raises(InputError, match=r"row 200.*columns\.clock=restart"):
        read_recording(frame)
    data = read_recording(frame, {"clock": "restart"}).data
    assert (data.labels, data.offsets.tolist()) == (("1", "2"), [0, 200, 400])


@pytest.mark.parametrize(
    "order",
    [np.random.default_rng(0).permutation(200), np.arange(200)[::-1], np.r_[100:200, :100], np.r_[:50, 51:200, 50]],
    ids=["shuffled", "reversed", "swapped halves", "one late row"],
)
def test_unordered_rows_are_sorted_with_a_note(oscillation, order):
    recording = read_recording(oscillation.iloc[order])
    np.testing.assert_array_equal(recording.data.states, oscillation[["q", "p"]])
    np.testing.assert_array_equal(recording.data.times[recording.source_order], oscillation.t[order])
    assert "sorted the rows" in recording.notes[-1]


STAMP_FUNCTIONS = {
    "pairs": lambda t: np.floor(t * 10 + 1e-6) / 10 + 0.001 * (np.arange(len(t)) % 2),
    "buffers with latency": lambda t: (t[7::8] + np.random.default_rng(0).uniform(0, 0.1, len(t) // 8)).repeat(8),
    "truncated to seconds": lambda t: np.floor(t + 0.37),
    "rounded": lambda t: np.round(t / 0.07) * 0.07,
    "three significant digits": lambda t: np.array([float(f"{5 + each:.3g}") for each in t]),
}


@pytest.mark.parametrize("stamp", STAMP_FUNCTIONS.values(), ids=STAMP_FUNCTIONS)
def test_regular_clock_is_recovered(oscillation, stamp):
    recording = read_recording(oscillation.assign(t=stamp(oscillation.t.to_numpy())))
    np.testing.assert_allclose(np.diff(recording.data.times), 0.05, rtol=3e-3)
    assert "re-timed" in recording.notes[-1]


@pytest.mark.parametrize("dropped_rows", [[], [50, 51, 300]], ids=len)
@pytest.mark.parametrize("kind", ["rounded", "jittered"])
def test_scattered_stamps_are_replaced_only_if_the_measurements_are_regular(kind, dropped_rows):
    rng, regular = np.random.default_rng(0), np.delete(np.arange(600), dropped_rows) / 30
    stamps = regular.round(2) if kind == "rounded" else regular + rng.uniform(0, 0.01, len(regular))
    noise = rng.normal(0, 0.003, len(regular))
    for true_times in regular, stamps:
        times = read_recording(pd.DataFrame({"t": stamps, "q": np.cos(3 * true_times) + noise})).data.times
        np.testing.assert_allclose(np.diff(times), np.diff(true_times), rtol=1e-4)


def test_recovered_clock_keeps_a_pause(oscillation):
    times = oscillation.t + 60 * (oscillation.t >= 5)
    np.testing.assert_allclose(read_recording(oscillation.assign(t=np.floor(times))).data.times, times)


@pytest.mark.parametrize("row_count", [12, 30, 300])
def test_irregular_times_are_unchanged(row_count):
    pairs = np.arange(row_count) // 2 * 0.1 + np.arange(row_count) % 2 * 0.001
    for times in pairs, *np.sort(np.random.default_rng(0).uniform(0, 10, (30, row_count))):
        data = read_recording(pd.DataFrame({"t": times, "q": np.cos(3 * times)})).data
        np.testing.assert_array_equal(data.times, times)


@pytest.mark.parametrize("decimals", [6, 3])
def test_encoder_ticks_stay_irregular(decimals):
    times = np.arange(0, 5, 1e-5)
    counts = np.round(500 * np.exp(-0.3 * times) * np.cos(6 * times))
    ticks = np.flatnonzero(np.diff(counts)) + 1
    data = read_recording(pd.DataFrame({"t": times[ticks].round(decimals), "q": counts[ticks]})).data
    np.testing.assert_allclose(data.times, times[ticks], rtol=0, atol=1.5 * 10.0**-decimals)
    assert (np.diff(data.times) > 0).all()


@pytest.mark.parametrize("scales", [[1, 1], [1, -1], [1, 0.5, 0.2], np.linspace(1, 2, 10)], ids=len)
def test_interleaved_trajectories_are_not_taken_for_a_rounded_clock(oscillation, scales):
    frame = pd.concat([oscillation * [1, scale, scale] for scale in scales]).sort_values("t", kind="stable")
    with pytest.raises(InputError, match=r"duplicate time.*columns\.sampling_rate.*columns\.trajectory"):
        read_recording(frame)


def test_single_duplicate_time_is_refused_with_both_rows(read_content):
    with pytest.raises(InputError, match=r"row 4, column 't': duplicate time 0\.5, which row 3"):
        read_content("t,q\n0,1\n0.5,2\n0.5,3\n1,2\n")


def test_sampling_rate_replaces_the_stamps(oscillation):
    frame = oscillation.assign(t=0, run=np.arange(200) % 2)
    assert read_recording(frame, {"sampling_rate": 4}).data.times.tolist() == [*np.arange(100) / 4] * 2

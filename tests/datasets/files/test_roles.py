import numpy as np
import pandas as pd
import pytest

from ssgp_bench import InputError
from ssgp_bench.datasets.files.reader import read_recording


def make_content(header):
    """Return a file whose time columns increase, whose `length` and `omega0` are constant, and whose others vary."""
    rng, increasing = np.random.default_rng(0), ("t", "time", "zeit", "millis", "frame", "latest: time", "time_ms")
    columns = {
        title: np.arange(12)
        if title.split(" (")[0].lower() in increasing and "C)" not in title and (title != "T" or "Zeit" not in header)
        else 0.5
        if title.startswith(("length", "omega0"))
        else rng.normal(size=12)
        for title in header.split(",")
    }
    return pd.DataFrame(columns).to_csv(index=False)


ROLES_BY_HEADER = {
    "Time,Angle": "t q",
    "t,theta,omega": "t q v",
    "t,θ (°),ω (°/s)": "t q v",
    "time_ms,angle_deg,angle_rate_deg_s": "t q v",
    "Latest: Time (s),Latest: Position (m),Latest: Velocity (m/s),Latest: Acceleration (m/s²)": "t q v acceleration",
    "millis,frame,reading": "t - q",
    "t,x,y": "t q1 q2",
    "t,y,x,vy,vx,v": "t q2 q1 v2 v1 -",
    "t,x2,y2,x1,y1": "t q3 q4 q1 q2",
    "t,theta1,theta2,omega2,omega1": "t q1 q2 v2 v1",
    "t,q1,q2,v2,acceleration1": "t q1 q2 v2 acceleration1",
    "t,q0,q1,p0,p1": "t q1 q2 p1 p2",
    "t,x,xdot": "t q v",
    "t,x,dx/dt,a,F (N)": "t q v acceleration u",
    "t,theta,theta'": "t q v",
    "t,position,momentum": "t q p",
    "T,q,p": "t q p",
    "t,q,p,v,x": "t q p - -",
    "t,q,V (V),U (J)": "t q - -",
    "T,Q,V": "t q v",
    "t,q,P (kPa)": "t q -",
    "t,angle,angle error,omega0": "t q - -",
    "Time (s),q,p,T (C)": "t q p -",
    "Zeit,T,q": "t - q",
    "Time (s),Rotation z (rad/s)": "t v",
    "t,acceleration": "t acceleration",
    "t,Linear Acceleration x (m/s^2),Absolute acceleration (m/s^2)": "t acceleration -",
    "t,u,y": "t u q",
    "t,q,u2,u1": "t q u2 u1",
    "t,x,Force (N),motor torque,friction force": "t q u1 u2 -",
    "t,Force (N)": "t q",
}


@pytest.mark.parametrize(("header", "roles"), ROLES_BY_HEADER.items(), ids=ROLES_BY_HEADER)
def test_roles_are_inferred_from_titles(read_content, header, roles):
    recording = read_content(make_content(header))
    expected = {role: title for role, title in zip(roles.split(), header.split(","), strict=True) if role != "-"}
    assert recording.titles == expected
    assert all(f"{title!r} as {role}" in recording.notes[0] for role, title in expected.items())
    assert recording.data.space.has_momenta == ("p" in roles)


ERRORS_BY_HEADER = {
    "t,q1,q2,p1": "no 'p2'",
    "t,q,p,q2": "'q', 'q2', 'p'",
    "t,left,right": r"no column 'q' .*'left'.*columns\.q=",
    "t,x,theta": r"'x', 'theta' could be q.* 'columns\.q=\[2,3\]'",
    "t,angle (deg),angle (rad)": "could be q",
    "t,Run 1: Position,Run 2: Position": "side by side",
    "frame,angle": r"no column 't'.*columns\.sampling_rate",
    "t,p": "no column 'q'",
}


@pytest.mark.parametrize(("header", "message"), ERRORS_BY_HEADER.items(), ids=ERRORS_BY_HEADER)
def test_ambiguous_or_incomplete_columns_are_refused(read_content, header, message):
    with pytest.raises(InputError, match=message):
        read_content(make_content(header))


def test_capital_t_is_not_the_time_if_an_unknown_column_also_increases(read_content):
    with pytest.raises(InputError, match="no column 't'"):
        read_content("s,T,q\n0,20.1,1\n1,20.2,3\n2,20.4,2\n")


def test_references_override_the_usual_names(read_content):
    recording = read_content("s,b,a,p,x,y\n0,1,2,99,3,4\n1,5,6,98,7,8\n", t="S", q=["a", "b"], p=["x", "y"])
    assert recording.data.states.tolist() == [[2, 1, 3, 4], [6, 5, 7, 8]]
    assert read_content(make_content("t,q,p"), q="p", p="q").titles == {"t": "t", "q": "p", "p": "q"}
    assert read_content(make_content("t,x,y,vx,vy"), q="y").titles == {"t": "t", "q": "y", "v": "vy"}
    assert read_content(make_content("t,q,v,force"), v=None, u=None).titles == {"t": "t", "q": "q"}
    assert read_content(make_content("t,a"), q=[None, "a"]).data.observed_columns.tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"q": "angle"}, "no column 'angle'"),
        ({"q": 4}, "columns are 1 to 3"),
        ({"angle": "q"}, "the key 'angle'"),
        ({"q": "q", "p": 2}, "twice"),
        ({"p": "p", "v": "q"}, "one of the two"),
        ({"t": ["t", "q"]}, "one column"),
        ({"clock": "round"}, "wrap, restart, unordered"),
        ({"sampling_rate": 0}, "positive number"),
    ],
)
def test_invalid_settings_are_refused(read_content, columns, message):
    with pytest.raises(InputError, match=message):
        read_content(make_content("t,q,p"), **columns)


def test_file_without_header_is_read_by_column_number(read_content):
    content = "1,2,7\n2,3,5\n3,1,6\n"
    with pytest.raises(InputError, match=r"no header.*columns\.t=1 columns\.q=2"):
        read_content(content)
    assert read_content(content, t=1, q=2, p=3).data.states.tolist() == [[2, 7], [3, 5], [1, 6]]
    assert read_content("0 1\n1 3\n2 2\n").data.states[:, 0].tolist() == [1, 3, 2]
    assert read_content("0,1,2\n0,5,6\n1,7,8\n", t=0, q=2).data.states[:, 0].tolist() == [6, 8]


def test_constants_titles_and_units(read_content):
    content = "run,time,Rod length (m),angle,room\n,s,,deg,\na,0,0.5,1,20\na,1,,2,21\nb,0,0.8,3,20\nb,1,0.8,4,20\n"
    data = read_content(content).data
    assert {name: values.tolist() for name, values in data.constants.items()} == {"Rod_length": [0.5, 0.8]}
    assert data.space.units == {"t": "s", "q": "deg", "Rod_length": "m"}
    assert data.space.titles["Rod_length"] == "Rod length"


def test_rows_with_an_input_alone_are_kept_and_missing_inputs_interpolated(read_content):
    recording = read_content("t,q,force\n0,1,0\n1,,5\n2,3,\n4,2,8\n")
    assert recording.data.inputs[:, 0].tolist() == [0, 5, 6, 8]
    assert "interpolated the input 'force' in row 4" in recording.notes[-1]
    with pytest.raises(InputError, match="row 4, column 'u': the input has no value"):
        read_content("run,t,q,u\na,0,1,0\na,1,2,1\nb,0,1,\nb,1,2,\n")


def test_known_titles_apply_to_a_later_table():
    known, frame = {"t": "s", "q": "left (deg)"}, pd.DataFrame({"s": [0], "left": [30], "omega": [0], "force": [1]})
    assert read_recording(frame, known=known).titles == {"t": "s", "q": "left", "v": "omega"}
    with pytest.raises(InputError, match="another unit"):
        read_recording(frame.rename(columns={"left": "left (rad)"}), known=known)

import json

import numpy as np
import pytest

from ssgp_bench.errors import InputError
from ssgp_bench.storage.serialization import DamagedFileError, Format

FORMAT = Format("example", 1)


def test_migrations_run_in_order_from_the_stored_version(tmp_path):
    migrations = {
        1: lambda header, arrays: ({"count": header["n"]}, {name.upper(): value for name, value in arrays.items()}),
        2: lambda header, arrays: ({"count": header["count"] + 1}, arrays),
    }
    current = Format("example", 3, migrations)
    FORMAT.write(tmp_path / "1.npz", {"n": 1}, {"x": np.ones(2), "y": np.ones(1)})
    np.testing.assert_equal(current.read(tmp_path / "1.npz", lambda name: name == "X"), ({"count": 2}, {"X": [1, 1]}))
    Format("example", 2).write_json(tmp_path / "2.json", {"count": 5})
    assert current.read_json(tmp_path / "2.json") == {"count": 6}


def test_header_with_arrays_and_non_finite_numbers_is_strict_json_and_round_trips(tmp_path):
    header = {"metadata": {"gains": np.eye(2, dtype=np.float32), "limits": [np.inf, np.nan], "count": np.int8(3)}}
    FORMAT.write(tmp_path / "a.npz", header, {})
    np.testing.assert_equal(FORMAT.read(tmp_path / "a.npz"), (header, {}))
    with np.load(tmp_path / "a.npz") as members:
        json.loads(members["__header__"].tobytes(), parse_constant=pytest.fail)
    document = json.loads(FORMAT.encode_json(header), parse_constant=pytest.fail)
    assert document["metadata"] == {"gains": [[1, 0], [0, 1]], "limits": ["Infinity", None], "count": 3}


def test_unsupported_value_is_named_and_the_existing_file_is_preserved(tmp_path):
    FORMAT.write(tmp_path / "a.npz", {"n": 1}, {})
    with pytest.raises(InputError, match=r"metadata\['hook'\]: it has type function"):
        FORMAT.write(tmp_path / "a.npz", {"metadata": {"hook": lambda: None}}, {})
    assert FORMAT.read_header(tmp_path / "a.npz") == {"n": 1}


def test_write_expands_home_and_follows_symbolic_links(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "link.npz").symlink_to("target.npz")
    FORMAT.write("~/link.npz", {"n": 1}, {})
    assert (tmp_path / "link.npz").is_symlink()
    assert FORMAT.read_header(tmp_path / "target.npz") == {"n": 1}


@pytest.mark.filterwarnings("ignore:Overlapped entries")
def test_zeroed_bytes_at_any_offset_are_detected_or_harmless(tmp_path):
    arrays = {name: np.random.default_rng(0).normal(size=40) for name in "abc"}
    FORMAT.write(tmp_path / "intact.npz", {"n": 1}, arrays)
    content, damaged_count = (tmp_path / "intact.npz").read_bytes(), 0
    for length in 2, 50:
        for offset in range(0, len(content) - length, length // 2):
            (path := tmp_path / f"{length}-{offset}").write_bytes(
                content[:offset] + bytes(length) + content[offset + length :]
            )
            try:
                FORMAT.read_header(path)
            except DamagedFileError:
                damaged_count += 1
            else:
                np.testing.assert_equal(FORMAT.read(path), ({"n": 1}, arrays))
    assert damaged_count

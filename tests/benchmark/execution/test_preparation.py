"""What a sweep does with records that it cannot read."""

from ssgp_bench.storage.serialization import Format


def test_damaged_record_is_named_quarantined_and_refitted(finished_runner, reference_runner):
    runner = finished_runner
    path = runner.outputs / "records" / f"{runner.read_rows()[0]['key']}.npz"
    content = bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 50] = bytes(50)
    path.write_bytes(content)
    (path.parent / f"._{path.name}").write_bytes(b"macOS metadata")
    (runner.outputs / ".ssgp-bench.json").unlink()  # as in a directory of release 0.1

    result = runner.run(*runner.sweep)
    assert (result.code, len(runner.read_trainings())) == (0, 1)
    assert f"{path} is damaged" in result.err
    assert "._" not in result.err
    assert (path.parent / "damaged" / path.name).read_bytes() == content
    assert runner.read_results() == reference_runner.read_results()
    assert [table.name for table in runner.outputs.glob("*.csv")] == ["results.csv"]


def test_record_of_a_newer_format_is_never_replaced(finished_runner):
    runner = finished_runner
    path = runner.outputs / "records" / f"{runner.read_rows()[0]['key']}.npz"
    Format("record", 99).write(path, {}, {})
    expected = path.read_bytes(), runner.read_rows()
    for option in "force=false", "force=true", "dry_run=true":
        result = runner.run(*runner.sweep, option)
        assert (result.code, len(result.err.splitlines())) == (2, 1)
        assert "upgrade ssgp-bench" in result.err
    status = runner.run("status").out
    assert "1 unreadable" in status
    assert "left for" not in status
    assert (path.read_bytes(), runner.read_rows()) == expected

import os
import threading

import pytest

from ssgp_bench import InputError
from ssgp_bench.workflows import background

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")


def test_result_and_exception_reach_the_caller():
    def raise_input_error():
        raise InputError("invalid value")

    with background.compute_concurrently(os.getppid) as get_result:
        assert get_result() in (os.getpid(), os.getppid())
    with background.compute_concurrently(raise_input_error) as get_result, pytest.raises(InputError, match="invalid"):
        get_result()


def test_progress_appears_only_after_the_delay(monkeypatch, capsys):
    with background.show_progress("Fitting"):
        pass
    assert not capsys.readouterr().err

    monkeypatch.setattr(background, "_PROGRESS_DELAY", 0)
    has_written = threading.Event()
    monkeypatch.setattr(background.sys.stderr, "flush", has_written.set)
    with background.show_progress("Fitting"):
        assert has_written.wait(60)
    assert "Fitting: training" in capsys.readouterr().err

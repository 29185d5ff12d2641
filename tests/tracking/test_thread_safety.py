"""A vforked worker dies if another thread adds an environment variable during the spawn."""

import os
import sys

from platformdirs import user_cache_dir

AUDITED_MAIN = """
import os, sys, threading
from ssgp_bench.cli.entry_point import main

def audit_putenv(event, arguments):
    if event == "os.putenv" and threading.current_thread() is not threading.main_thread():
        if os.fsdecode(arguments[0]) not in os.environ:
            print("added in a thread:", arguments[0], flush=True)

sys.addaudithook(audit_putenv)
sys.exit(main())
"""


def test_no_thread_adds_an_environment_variable(bare_cli_runner, tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("MLFLOW", "KMP", "_MLF"))}
    environment.setdefault("NUMBA_CACHE_DIR", user_cache_dir("ssgp-bench", appauthor=False))  # avoids recompiling
    environment["XDG_CACHE_HOME"] = str(tmp_path / "cache")  # without a cached store, the thread imports MLflow
    process = bare_cli_runner.start(*bare_cli_runner.toy, program=(sys.executable, "-c", AUDITED_MAIN), env=environment)
    assert process.wait(300) == 0, process.log.read_text()
    assert "added in a thread" not in process.log.read_text()
    assert len(bare_cli_runner.search_runs("fit")) == 2

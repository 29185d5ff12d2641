"""The code and the machine that produced a result."""

import json
import platform
import re
import subprocess
from contextlib import suppress
from functools import cache
from importlib.metadata import distribution, version
from pathlib import Path

from ssgp_bench.configuration.registry import ROOT

_PACKAGES = ("ssgp-bench", "numpy", "scipy", "sympy", "numba", "torch", "torchdiffeq", "hydra-core", "mlflow")


@cache
def get_versions() -> dict[str, str]:
    """Return the versions of Python and of the packages that affect results."""
    return {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}


@cache
def describe_hardware() -> str:
    """Return the processor model (on Linux), the operating system and the architecture."""
    names = []
    with suppress(OSError):
        names = re.findall(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return ", ".join([*names[:1], f"{platform.system()} {platform.machine()}"])


@cache
def get_commit() -> str:
    """Return this package's git commit, with `-dirty` if it has uncommitted changes, or "" if it is unknown."""
    if not (ROOT / ".git").exists():
        origin = json.loads(distribution("ssgp-bench").read_text("direct_url.json") or "{}")
        return origin.get("vcs_info", {}).get("commit_id", "")
    with suppress(OSError):  # a checkout on a machine without git
        git_command = ["git", "--no-optional-locks", "-C", str(ROOT)]
        head = subprocess.run([*git_command, "rev-parse", "HEAD"], capture_output=True, text=True).stdout.strip()
        changes = subprocess.run([*git_command, "status", "--porcelain", "-uno"], capture_output=True).stdout
        return f"{head}-dirty" if changes else head
    return ""

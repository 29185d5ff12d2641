"""`ssgp-bench ui`: MLflow's dashboard for an output directory."""

import socket
from dataclasses import dataclass
from pathlib import Path

from ssgp_bench.errors import InputError
lazy from ssgp_bench.configuration.composition import compose_verb, prepare_output_directory
lazy from ssgp_bench.tracking.dashboard import serve_dashboard

HELP = """
Serve MLflow's dashboard for an output directory, to this machine only, and print links to its runs.
It first updates the directory's mlflow.db from the records. Ctrl-C stops it.

  ssgp-bench ui [output_dir=outputs] [port=<5000, or any free one>]

From another machine, forward the port: ssh -L 5000:127.0.0.1:5000 <host>
"""
HOST = "127.0.0.1"
DEFAULT_PORT = 5000


@dataclass
class UiSettings:
    output_dir: str = "outputs"
    port: int | None = None


def main(argv: list[str]) -> int:
    settings, *other_settings = compose_verb("ui", UiSettings, argv)
    output_dir = Path(settings.output_dir).expanduser().resolve()
    if other_settings:
        raise InputError("ui serves one output_dir on one port, so it cannot sweep")
    if not (output_dir / "records").is_dir():
        raise InputError(f"there are no runs in {output_dir}; run ssgp-bench first, or set output_dir=...")
    with _create_listener(settings.port) as listener:
        return serve_dashboard(prepare_output_directory(output_dir), listener)


def _create_listener(port: int | None) -> socket.socket:
    """Listen on `port`. None selects `DEFAULT_PORT`, or any free port if that is in use."""
    try:
        return socket.create_server((HOST, DEFAULT_PORT if port is None else port))
    except OverflowError:
        raise InputError(f"port must be between 0 and 65535, not {port}") from None
    except OSError as error:
        if port is None:
            return _create_listener(0)
        raise InputError(f"cannot listen on port {port}: {error.strerror}") from None

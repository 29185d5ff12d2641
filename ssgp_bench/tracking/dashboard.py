"""MLflow's web application, served from one process. `mlflow ui` starts sixteen."""

import logging
import os
import socket
import sys
import warnings
from pathlib import Path
from typing import Any

lazy from flask import redirect, request, send_file
lazy from mlflow.server import app as mlflow_application
lazy from werkzeug.serving import make_server

from ssgp_bench.benchmark.execution.processes import count_available_cores
from ssgp_bench.benchmark.store.results import RecordIndex
from ssgp_bench.reporting.analysis.varying_keys import find_varying_keys
from ssgp_bench.tracking.backends.interface import TrackingError
from ssgp_bench.tracking.live_updates import display_progress
from ssgp_bench.tracking.mlflow_store import ARTIFACT_DIRECTORY_NAME, STORE_NAME, get_local_uri
from ssgp_bench.tracking.record_logging import update_tracking
from ssgp_bench.tracking.saved_views import FITS_VIEW, MEANS_VIEW

_ENTRY_PATH = "/open"
_ENTRY_PAGE = Path(__file__).with_name("open_view.html")
_WORKFLOW_QUERY = "workflowType=machine_learning"


def serve_dashboard(output_dir: Path, listener: socket.socket) -> int:
    """Update the store of `output_dir`, serve it on `listener` until interrupted, and return the exit code."""
    print(f"Updating {output_dir / STORE_NAME} from the records", file=sys.stderr)
    for variable in "MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_ID", "MLFLOW_RUN_ID":  # these may refer to another store
        os.environ.pop(variable, None)
    # `mlflow server` configures its application with the same variables. They must be set before the import, which
    # then also enables the checks of the Host and Origin headers.
    os.environ["_MLFLOW_SERVER_FILE_STORE"] = get_local_uri(output_dir)
    os.environ["_MLFLOW_SERVER_ARTIFACT_ROOT"] = (output_dir / ARTIFACT_DIRECTORY_NAME).as_uri()
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = os.environ["MLFLOW_ENABLE_AI_GATEWAY"] = "false"
    index = RecordIndex(output_dir)
    try:
        experiment_ids = update_tracking(
            index, None, track_progress=display_progress, core_count=count_available_cores()
        )
    except TrackingError as error:
        print(f"ssgp-bench: {error}", file=sys.stderr)
        return 1

    host, port = listener.getsockname()
    server = make_server(host, port, _create_application(port), threaded=True, fd=listener.fileno())
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    logging.getLogger("mlflow.server.handlers").disabled = True  # it logs an error for every artifact that is opened
    queries = {name: f"viewStateShareKey={name}" for name in (MEANS_VIEW, FITS_VIEW)}
    if find_varying_keys(index.read()):
        queries["Chart"] = f"{queries[MEANS_VIEW]}&compareRunsMode=CHART"
    base_url = f"http://{host}:{port}{_ENTRY_PATH}#/experiments"
    for experiment_id in experiment_ids:
        for name, query in queries.items():
            print(f"{name + ':':6} {base_url}/{experiment_id}/runs?{_WORKFLOW_QUERY}&{query}")
    print(f"All:   {base_url}?{_WORKFLOW_QUERY}\nCtrl-C stops the dashboard.", flush=True)
    server.serve_forever()  # returns on Ctrl-C
    return 0


def _create_application(port: int) -> Any:
    """MLflow's Flask application with an entry page. Its FastAPI wrapper would add an assistant that calls Docker."""
    application, cookie_name = mlflow_application, f"ssgp-bench-{port}"  # browsers share cookies between ports
    warnings.filterwarnings("ignore", module="mlflow")  # about its own dependencies

    @application.get(_ENTRY_PATH)
    def send_entry_page() -> Any:
        response = send_file(_ENTRY_PAGE)
        response.set_cookie(cookie_name, "visited", samesite="Lax")
        return response

    @application.before_request
    def redirect_first_visit() -> Any:
        return redirect(_ENTRY_PATH) if request.path == "/" and cookie_name not in request.cookies else None

    return application

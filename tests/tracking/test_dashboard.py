"""`ssgp-bench ui` in headless Chromium. Screenshots are written to pytest's temporary directory."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import contextmanager
from itertools import product, takewhile
from pathlib import Path

import pytest
from fixtures.mlflow_stores import TrackedDirectory
lazy from playwright.sync_api import expect, sync_playwright

TIMEOUT_MILLISECONDS = 120_000
BOUND_MSE = 7.838969572363112e-8
NOISE_LEVELS = (0.05, 0.1, 0.2)
SUMMARY_COUNT = 4 * len(NOISE_LEVELS)

# True if an element starts with `text`, and that text is inside the viewport and neither clipped nor covered.
IS_READABLE = """([selector, text]) => [...document.querySelectorAll(selector)].some((element) => {
    const node = document.createTreeWalker(element, NodeFilter.SHOW_TEXT).nextNode(), range = document.createRange();
    if (!node?.data.startsWith(text)) return false;
    range.setStart(node, 0);
    range.setEnd(node, text.length);
    const box = range.getBoundingClientRect();
    const topElement = document.elementFromPoint(box.right - 1, box.top + box.height / 2);
    return box.right <= element.getBoundingClientRect().right && element.contains(topElement);
})"""


def write_noise_sweep(directory):
    for noise, resampling in product(NOISE_LEVELS, range(2)):
        scale = (noise / NOISE_LEVELS[0]) ** 2
        errors = {"oracle": BOUND_MSE * scale, "ssgp": 0.002 * scale, "hnn": 0.3 * scale, "node": "failed"}
        for model, mse in errors.items():
            directory.write_record(model, mse, resampling, noise=noise, has_figures=model == "hnn")


def assert_readable(page, text, selector="[role=gridcell]"):
    page.wait_for_function(IS_READABLE, arg=[selector, text], polling=200)


@contextmanager
def start_dashboard(path):
    """Run `ssgp-bench ui` for the output directory `path`, and yield the links that it prints."""
    command = [Path(sys.executable).with_name("ssgp-bench"), "ui", f"output_dir={path.name}", "port=0"]
    with subprocess.Popen(
        command, cwd=path.parent, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as server:
        try:
            output = "".join(takewhile(lambda line: "Ctrl-C" not in line, server.stdout))
            links = dict(re.findall(r"^(\w+): +(http\S+)", output, re.MULTILINE))
            assert list(links) == ["Means", "Fits", "Chart", "All"], output
            yield links
            server.send_signal(signal.SIGINT)
            assert (server.communicate(timeout=TIMEOUT_MILLISECONDS / 1000)[0], server.returncode) == ("", 0)
        finally:
            server.kill()


@pytest.fixture(scope="module")
def dashboard_links(mlflow_environment, tmp_path_factory):
    """The links for a sweep over `noise`, whose directory has moved."""
    directory = TrackedDirectory(tmp_path_factory.mktemp("dashboard") / "outputs")
    write_noise_sweep(directory)
    directory.log_records()
    with start_dashboard(directory.path.rename(directory.path.with_name("moved"))) as links:
        yield links


@pytest.fixture(scope="module")
def dashboard_browser():
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert chromium, "put chromium on the PATH, or set CHROMIUM"
    expect.set_options(timeout=TIMEOUT_MILLISECONDS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_page(dashboard_browser, tmp_path):
    """Opens a URL in a new browser profile. Requests to any other origin are blocked, and fail the test."""
    pages, external_urls = [], []

    def open_url(url, width=1280):
        origin = re.match(r"http://[^/]+/", url)[0]
        page = dashboard_browser.new_page(viewport={"width": width, "height": 800})
        page.context.route(
            re.compile(f"^(?!{re.escape(origin)})"),
            lambda route: (external_urls.append(route.request.url), route.abort()),
        )
        page.context.route("**/mlflow/assistant/**", lambda route: route.abort())  # it looks for local programs
        page.set_default_timeout(TIMEOUT_MILLISECONDS)
        pages.append(page)
        page.goto(url)
        return page

    yield open_url
    for index, page in enumerate(pages):
        page.screenshot(path=tmp_path / f"final-{index}.png")
        page.close()
    assert external_urls == []


def test_port_in_use_is_refused(finished_runner):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = finished_runner.run("ui", f"port={listener.getsockname()[1]}")
    assert (result.code, "cannot listen on port" in result.err) == (2, True)


@pytest.mark.browser
@pytest.mark.parametrize("width", [1280, 390])
def test_errors_stay_readable_after_reload_and_back(dashboard_links, open_page, width, tmp_path):
    def assert_errors_are_readable(run_count, is_new_document=True):
        expect(page.get_by_text(f"{run_count} matching runs")).to_be_visible()
        if width == 390 and is_new_document:  # MLflow's sidebar takes half of the screen on each load
            page.locator("[data-component-id='mlflow_header.toggle_sidebar_button']").click()
        assert_readable(page, "7.84e-08 bound (oracle)", "a")
        if width == 1280:
            assert_readable(page, "7.838969572363112e-8")
            assert_readable(page, "0.05")

    page = open_page(dashboard_links["Means"], width)
    assert_errors_are_readable(SUMMARY_COUNT)
    page.screenshot(path=tmp_path / "means.png")
    page.reload()
    assert_errors_are_readable(SUMMARY_COUNT)
    page.get_by_role("link", name="0.002 ssgp noise=0.05").click()
    expect(page.get_by_role("tab", name="Artifacts")).to_be_attached()
    page.go_back()
    assert_errors_are_readable(SUMMARY_COUNT, is_new_document=False)
    page.goto(dashboard_links["Fits"])
    assert_errors_are_readable(2 * SUMMARY_COUNT)


@pytest.mark.browser
def test_sweep_chart_and_added_chart_survive_reload(dashboard_links, open_page, tmp_path):
    page = open_page(dashboard_links["Chart"])
    charts = page.get_by_test_id("experiment-view-compare-runs-card")

    def assert_charts(chart_count):
        expect(charts.first.get_by_text("noise vs. log10_median_error")).to_be_in_viewport()
        expect(charts.first.locator(".scatterlayer .point")).to_have_count(3 * len(NOISE_LEVELS))
        expect(charts).to_have_count(chart_count)

    assert_charts(2)
    page.screenshot(path=tmp_path / "chart.png")
    page.get_by_role("button", name="Add chart").first.click()
    page.get_by_role("menuitem", name="Scatter chart").click()
    page.get_by_role("dialog").get_by_role("button", name="Add chart").click()
    assert_charts(3)
    page.reload()
    assert_charts(3)
    page.goto(dashboard_links["Chart"])
    assert_charts(3)


@pytest.mark.browser
def test_filter_compare_and_open_figure(dashboard_links, open_page, tmp_path):
    page = open_page(dashboard_links["Means"])
    search_box = page.get_by_test_id("search-box")
    search_box.fill("tags.kind = 'summary' and params.freq = '10' and params.noise = '0.2'")
    search_box.press("Enter")
    expect(page.get_by_text("4 matching runs")).to_be_visible()
    assert_readable(page, "2/2 failed node noise=0.2", "a")
    page.screenshot(path=tmp_path / "filtered.png")

    page.locator(".ag-header-select-all input:visible").first.click()
    page.get_by_role("button", name="Compare", exact=True).click()
    expect(page.get_by_text("Comparing 4 Runs").first).to_be_visible()
    page.go_back()
    assert_readable(page, "0.032")
    page.get_by_role("link", name="hnn noise=0.2").click()
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text("phase_portrait.png").first.click()
    figure = page.locator("img[src^='blob:'], img[src*='phase_portrait']")
    page.wait_for_function("image => image.naturalWidth > 500", arg=figure.first.element_handle())
    expect(page.get_by_text("Evaluation runs")).to_have_count(0)  # the sidebar for language models


@pytest.mark.browser
def test_remote_server_shows_errors_after_reload(remote_directory, open_page, monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "noise sweep")
    write_noise_sweep(remote_directory)
    (experiment_id,) = remote_directory.log_records()
    query = "workflowType=machine_learning&viewStateShareKey=Means"
    page = open_page(f"{remote_directory.tracking_uri}/#/experiments/{experiment_id}/runs?{query}", 1700)
    assert_readable(page, "7.838969572363112e-8")
    page.screenshot(path=tmp_path / "saved-view.png")
    page.reload()
    assert_readable(page, "7.84e-08 bound", "a")


@pytest.mark.browser
def test_children_of_parent_run_are_visible(local_directory, open_page, monkeypatch):
    keys = [local_directory.write_record(width=width) for width in (8, 16)]
    (experiment_id,) = local_directory.log_records()
    monkeypatch.setenv("MLFLOW_RUN_ID", local_directory.client.create_run(experiment_id).info.run_id)
    local_directory.log_records(keys)
    with start_dashboard(local_directory.path.rename(local_directory.path.with_name("nested"))) as links:
        page = open_page(links["Means"])
        assert_readable(page, "0.1 hnn width=16", "a")


@pytest.mark.browser
def test_foreign_host_header_is_rejected(dashboard_links):
    """A page of another site must not reach the runs by DNS rebinding."""
    request = urllib.request.Request(dashboard_links["All"].partition("#")[0], headers={"Host": "example.org"})
    with pytest.raises(urllib.error.HTTPError, match="403"):
        urllib.request.urlopen(request)

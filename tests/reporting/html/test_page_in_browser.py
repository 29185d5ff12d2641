import shutil

import pytest
from fixtures.records import build_records, write_records
from playwright.sync_api import sync_playwright

from ssgp_bench.cli.report_command import main
from ssgp_bench.reporting.analysis.method_labels import DISPLAY_NAMES
from ssgp_bench.reporting.figures.style import FIGURE_WIDTH

pytestmark = pytest.mark.browser

MEASURE_SCROLL_AREAS = """areas => areas.map(area => ({
    title: area.parentElement.querySelector('summary').textContent,
    overflows: area.scrollWidth > area.clientWidth,
    has_hint: area.querySelector('.scroll-hint').checkVisibility(),
}))"""


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    errors = {model: [1e-4 * 3**index, 3e-4 * 2**index, "diverged"] for index, model in enumerate(DISPLAY_NAMES)}
    details = {"command": "ssgp-bench data=/" + "directory/" * 30, "commit": "0123456789abcdef" * 3}
    records = build_records(errors, system="double_pendulum", dimension=4, valid_time=7.5, details=details)
    output_directory = write_records(records, tmp_path_factory.mktemp("outputs"))
    assert main([f"output_dir={output_directory}"]) == 0
    return output_directory / "report"


@pytest.fixture(scope="module")
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


def open_report(chromium, report_directory, width):
    page = chromium.new_page(viewport={"width": width, "height": 800})
    page.goto((report_directory / "index.html").as_uri())
    page.eval_on_selector_all("details", "items => items.forEach(item => item.open = true)")
    page.evaluate("new Promise(resolve => requestAnimationFrame(() => requestAnimationFrame(resolve)))")
    return page


def test_tables_are_whole_at_1280_pixels(chromium, report_directory):
    areas = open_report(chromium, report_directory, 1280).eval_on_selector_all(".scroll", MEASURE_SCROLL_AREAS)
    assert len(areas) > 10
    assert [area["title"] for area in areas if area["overflows"] or area["has_hint"]] == []


def test_figures_are_legible_and_overflow_has_hint_at_390_pixels(chromium, report_directory):
    page = open_report(chromium, report_directory, 390)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.locator("#overview li").first.bounding_box()["y"] < 500
    image_widths = page.eval_on_selector_all("img", "images => images.map(image => image.clientWidth)")
    assert min(image_widths) / FIGURE_WIDTH * 7 / 72 >= 11  # the height of 7 pt text, in pixels
    areas = page.eval_on_selector_all(".scroll", MEASURE_SCROLL_AREAS)
    assert any(area["overflows"] for area in areas)
    assert [area["title"] for area in areas if area["overflows"] != area["has_hint"]] == []


def test_links_download_files_from_file_address(chromium, report_directory):
    page = open_report(chromium, report_directory, 1280)
    for label in "PDF", "PNG", "CSV", "Markdown", "LaTeX":
        link = page.get_by_role("link", name=label, exact=True).first
        expected_path = report_directory / link.get_attribute("href")
        with page.expect_download() as download:
            link.click()
        assert download.value.suggested_filename == expected_path.name
        assert download.value.path().read_bytes() == expected_path.read_bytes()
        assert page.url.endswith("index.html")

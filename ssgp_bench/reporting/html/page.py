"""Writing a report: one self-contained page, and each of its figures and tables as files."""

import base64
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

lazy from jinja2 import Environment, PackageLoader, StrictUndefined

from ssgp_bench.reporting.document import Plot, Section, Table
from ssgp_bench.reporting.tables.latex import convert_to_latex
from ssgp_bench.reporting.tables.table_formats import convert_to_csv, convert_to_markdown
from ssgp_bench.storage.ownership import OwnedFiles
from ssgp_bench.storage.serialization import compute_digest

PAGE_NAME = "index.html"
_TABLE_FORMATS = {
    "CSV": ("csv", convert_to_csv),
    "Markdown": ("md", convert_to_markdown),
    "LaTeX": ("tex", convert_to_latex),
}
_MAX_STEM_LENGTH = 120  # keeps paths under Windows' limit of 260 characters
_DIGEST_LENGTH = 6
_PAGE_SIGNATURE = re.compile(r"<title>ssgp-bench report</title>.*<footer>\s*Made by ssgp-bench", re.DOTALL)
_FILE_LINK = re.compile(r'href="((?:figures|tables)/[^"]+)"')


@dataclass(frozen=True)
class WrittenReport:
    page_path: Path
    file_paths: list[Path]  # of the figures and tables
    notes: list[str]  # on users' files that were preserved


def write_report(sections: Iterable[Section], directory: Path) -> WrittenReport:
    """Write `index.html`, `figures/` and `tables/` from the result of `render_figures`.

    Unmodified files of the previous report that this one lacks are removed. No other file is replaced or removed.
    """
    parts: list[dict[str, Any]] = []
    contents: dict[str, bytes] = {}
    for section in sections:
        entries = []
        for item in section.items:
            files = _encode_item(item)
            contents |= dict(files.values())
            entries.append({"item": item, "files": files, "is_table": isinstance(item, Table)})
        parts += [{"section": section, "entries": entries}] if entries or section.text else []
    environment = Environment(
        loader=PackageLoader("ssgp_bench.reporting.html"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.filters["split_number"] = partial(re.split, r" (?=[(\[]|±[^)(]*(?:\(|$))")
    list_unrecorded_files = cache(partial(_list_files_of_previous_page, directory))
    with OwnedFiles(directory, "report", recognise=lambda path: path in list_unrecorded_files()) as owned_files:
        paths = owned_files.write_all(contents)
        links = {name: path.relative_to(directory).as_posix() for name, path in paths.items()}
        html = environment.get_template("report.html").render(parts=parts, links=links, version=version("ssgp-bench"))
        page_path = owned_files.write(PAGE_NAME, html.encode())
        owned_files.remove(set(owned_files.list_names()) - {page_path.name, *links.values()})
    return WrittenReport(page_path, list(paths.values()), owned_files.notes)


def build_file_stem(name: str, identity: Any = None) -> str:
    """A portable file name from the words of `name`, which differs whenever `name` or `identity` does.

    It ends in a hash of both, unless the words alone determine the content and survive the conversion unchanged.
    """
    words = re.findall(r"[a-z0-9_]+(?:\.\d[a-z0-9_]*)?", name.lower())
    stem = "-".join(words)[:_MAX_STEM_LENGTH]
    if identity is None and stem.replace("-", " ") == name:
        return stem
    return f"{stem}-{compute_digest([name, identity])[:_DIGEST_LENGTH]}"


def _encode_item(item: Plot | Table) -> dict[str, tuple[str, bytes]]:
    """By the label of its link, the relative path and the content of each file of `item`."""
    stem = build_file_stem(item.name, item.identity)
    if isinstance(item, Table):
        return {
            label: (f"tables/{stem}.{suffix}", convert(item).encode())
            for label, (suffix, convert) in _TABLE_FORMATS.items()
        }
    assert isinstance(item.figure, Path)
    sources = {"PDF": item.figure.with_suffix(".pdf"), "PNG": item.figure}
    return {
        label: (f"figures/{stem}{path.suffix}", path.read_bytes()) for label, path in sources.items() if path.is_file()
    }


def _list_files_of_previous_page(directory: Path) -> set[Path]:
    """For a report without checksums: its page, and the files that it links to and that were not modified after it."""
    page_path = directory / PAGE_NAME
    html = page_path.read_text(encoding="utf-8", errors="replace") if page_path.is_file() else ""
    if not _PAGE_SIGNATURE.search(html):
        return set()
    paths = [directory / link for link in _FILE_LINK.findall(html)]
    return {
        page_path,
        *(path for path in paths if path.is_file() and path.stat().st_mtime <= page_path.stat().st_mtime),
    }

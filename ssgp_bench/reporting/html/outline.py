"""The order of a report's sections, and the choice of its items by kind."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from ssgp_bench.errors import InputError
from ssgp_bench.reporting.analysis.method_labels import Row
from ssgp_bench.reporting.analysis.report_data import ReportData
from ssgp_bench.reporting.document import Plot, Section, Table
from ssgp_bench.reporting.html import error_sections, overview_sections, prediction_sections
from ssgp_bench.reporting.html.completeness import build_completeness_section


def generate_sections(
    report: ReportData, constrained: Section, planned: Sequence[Row], unreadable: Sequence[str]
) -> Iterator[Section]:
    """The sections in the order of the page. Each is built on demand, while the earlier ones' figures are drawn."""
    yield overview_sections.build_overview_section(report)
    yield overview_sections.build_own_fits_section(report)
    yield error_sections.build_sweep_section(report)
    yield error_sections.build_paired_section(report)
    yield build_completeness_section(report, planned, unreadable)
    yield overview_sections.build_traits_section(report)
    yield error_sections.build_friction_section(report)
    yield prediction_sections.build_decomposition_section(report)
    yield prediction_sections.build_portrait_section(report)
    yield prediction_sections.build_cumulative_section(report)
    yield error_sections.build_training_time_section(report)
    yield prediction_sections.build_uncertainty_section(report)
    yield prediction_sections.build_gram_section(report)
    yield constrained
    yield overview_sections.build_cells_section(report)
    yield overview_sections.build_provenance_section(report)


def select_items(sections: Iterable[Section], kinds: Collection[str]) -> list[Section]:
    """The sections with only the items of the given kinds: `tables`, `figures`, or the first word of a file name.

    Raises:
        InputError: If one of `kinds` matches no item.
    """
    sections = list(sections)
    available = list(dict.fromkeys(kind for section in sections for item in section.items for kind in _get_kinds(item)))
    for kind in kinds:
        if kind not in available:
            raise InputError(f"only={kind} matches nothing in this report; choose from {', '.join(available)}")
    for section in sections:
        section.items = [item for item in section.items if not set(_get_kinds(item)).isdisjoint(kinds)]
    return [section for section in sections if section.items or section.definitions]


def _get_kinds(item: Plot | Table) -> list[str]:
    words = item.name.split()
    return ["tables" if isinstance(item, Table) else "figures", *words[: 2 if words[0] == "figure3" else 1]]

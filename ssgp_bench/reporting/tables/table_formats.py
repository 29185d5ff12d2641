"""A table as CSV and as Markdown, with all text escaped."""

import re

from ssgp_bench.benchmark.store.results import format_csv
from ssgp_bench.reporting.document import Table


def convert_to_csv(table: Table) -> str:
    return format_csv([table.data.columns, *table.data.to_numpy(dtype=object, na_value=None)])


def convert_to_markdown(table: Table) -> str:
    headers = list(table.text.columns)
    rows = [
        [_escape_markdown(header) for header in headers],
        [":--" if index < table.text_columns else "--:" for index in range(len(headers))],
    ]
    for row_index, cells in enumerate(table.text.to_numpy().tolist()):
        if heading := table.get_group_heading(row_index):
            rows.append([f"*{_escape_markdown(heading)}*", *[""] * (len(headers) - 1)])
        texts = zip(headers, map(_escape_markdown, cells), strict=True)
        rows.append([f"**{text}**" if (row_index, header) in table.bold_cells else text for header, text in texts])
    caption = f"**{_escape_markdown(table.title)}.** {_escape_markdown(table.caption)}"
    return "\n".join([caption, "", *(f"| {' | '.join(row)} |" for row in rows), ""])


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~#])", r"\\\1", " ".join(text.split()))

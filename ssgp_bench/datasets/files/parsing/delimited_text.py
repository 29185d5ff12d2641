"""Division of delimited text into rows of cells."""

import csv
import re
from collections.abc import Iterator
from statistics import median

from ssgp_bench.datasets.files.parsing.cell_values import is_missing, is_value
from ssgp_bench.errors import InputError

DITTO_MARK = "〃"  # replaces a cell that is a lone double quote
WHITESPACE = " "  # the delimiter that stands for any run of spaces and tabs

_DELIMITERS = ";\t|,"  # in the order of precedence: a comma may also be a decimal mark
_SAMPLE_LINES = 30
_MAX_SAMPLE_LINE_LENGTH = 2000
_MAX_CELL_LINES = 100


def infer_delimiter(lines: list[str]) -> str:
    """Return the delimiter under which most characters of a sample of `lines` belong to numbers and times."""
    sample = [line[:_MAX_SAMPLE_LINE_LENGTH] for line in lines[:: 1 + len(lines) // _SAMPLE_LINES | 1] if line.strip()]
    scores, value_counts = {}, {}
    for delimiter in _DELIMITERS + WHITESPACE:
        rows = [next(_create_reader([line], delimiter)) for line in sample]
        values = [[cell for cell in map(str.strip, row) if is_value(cell)] if len(row) > 1 else [] for row in rows]
        scores[delimiter] = (sum(len(cell) for row in values for cell in row), any(delimiter in x for x in sample))
        value_counts[delimiter] = median([len(row) for row in values if row] or [0])
    best = max(_DELIMITERS, key=scores.__getitem__)
    # Free text also splits at spaces, and may contain numbers; so does a date and time before a comma.
    token_rows = [tokens for tokens in map(str.split, sample) if any(map(is_value, tokens))]
    has_text = median([not all(map(_is_whole_cell, tokens)) for tokens in token_rows] or [0])
    return WHITESPACE if scores[WHITESPACE] > scores[best] and not (has_text and value_counts[best] > 1) else best


def _is_whole_cell(token: str) -> bool:
    return is_missing(token) or (is_value(token) and not (":" in token and "," in token))


def split_rows(lines: list[str], delimiter: str, name: str) -> Iterator[list[str]]:
    """Yield one row per line, so that a row's index gives its line number. A continuation line is an empty row."""
    try:
        yield from _create_reader(_close_quotes(lines, delimiter), delimiter)
    except csv.Error as error:
        raise InputError(f"{name} is not a readable table: {error}") from None


def _create_reader(lines: list[str], delimiter: str) -> Iterator[list[str]]:
    if delimiter == WHITESPACE:
        lines = [line.replace("\t", " ").strip() for line in lines]
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _close_quotes(lines: list[str], delimiter: str) -> list[str]:
    """Return `lines` with no quoted cell that extends past the end of its line.

    A cell of several lines is joined onto its first. An opening quote that is never closed, or that would enclose
    numbers of other rows, is a stray character or a ditto mark.
    """
    separator = r" \t" if delimiter == WHITESPACE else re.escape(delimiter)
    closed_cell = rf' *+(?:"(?:[^"]|"")*+"|(?!"))[^{separator}]*+'
    open_quote = re.compile(rf'(?:{closed_cell}[{separator}])*+ *+"(?P<content>(?:[^"]|"")*+)')
    adjacent_dittos = re.compile(rf'(?<![^{separator}])"(?:[{separator}]")+(?![^{separator}])')
    cell_boundary = re.compile(rf"[{separator}\n]")
    lines = lines.copy()
    for index in [index for index, line in enumerate(lines) if '"' in line]:
        line = adjacent_dittos.sub(lambda match: match[0].replace('"', DITTO_MARK), lines[index])
        while match := open_quote.fullmatch(line):
            content, end = match["content"], None
            for following in range(index + 1, min(index + _MAX_CELL_LINES, len(lines))):
                text, quote, _ = lines[following].replace('""', "").partition('"')
                content += "\n" + text
                if quote:
                    end = following + 1
                    break
            if end and sum(is_value(cell.strip()) for cell in cell_boundary.split(content)) < 2:
                line = " ".join([line, *filter(None, lines[index + 1 : end])])
                lines[index + 1 : end] = [""] * (end - index - 1)
            else:
                is_ditto = not cell_boundary.split(match["content"])[0].strip()
                line = line[: match.start("content") - 1] + DITTO_MARK * is_ditto + match["content"]
        lines[index] = line
    return lines

"""A table as LaTeX floats that fit a page of the class `article`, in a font of at least 8 points.

Long text wraps, columns that do not fit continue in a further block, and rows in a further float. The packages for
that (longtable, tabularx) are avoided, because they would add to users' preambles, and longtable fails in two columns.
Lengths are estimates in points at `\\footnotesize`.
"""

import math
import re
import unicodedata
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from ssgp_bench.reporting.document import Table

_PAGE_WIDTH = 345.0  # \textwidth of `article` at 10 pt, the smallest of the standard classes
_PAGE_LINES = 55  # of 9.5 pt in its \textheight of 550 pt, less a reserve for rules and estimation errors
_COLUMN_PADDING = 8.0  # twice the \tabcolsep that is set below
_CAPTION_LINE_CHARACTERS = 58  # at \normalsize, divided by the ratio of the line heights
_MIN_TEXT_WIDTH = 55.0  # to which a text column may be narrowed
_MAX_LABEL_WIDTH = 130.0  # of a text column that further columns follow
_MAX_WORD_LENGTH = 12  # characters between two permitted line breaks
_MAX_CELL_LINES = 30  # longer text is cut, since a row cannot break across pages; the CSV file has all of it
_FLOATS_PER_FLUSH = 16  # LaTeX may hold as few as 18 unplaced floats
_CHARACTER_WIDTHS = (
    dict.fromkeys(" .,:;'![]ijlf|", 2.7) | dict.fromkeys("()-rstI", 3.4) | dict.fromkeys("mw±÷×→∞=%#@&+<>", 7.0)
)
_BOLD_FACTOR = 1.16

_MATH_SYMBOLS = {
    "−": "-", "±": r"\pm", "×": r"\times", "÷": r"\div", "·": r"\cdot", "→": r"\to", "∞": r"\infty", "†": r"\dagger",
    "✓": r"\checkmark", "∂": r"\partial", "∇": r"\nabla", "√": r"\surd", "∫": r"\int", "∑": r"\Sigma", "′": "'",
    "≤": r"\le", "≥": r"\ge", "≈": r"\approx", "≠": r"\ne", "∈": r"\in", "∝": r"\propto",
}  # fmt: skip
_ESCAPES = (
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[*"}  # after \\ they would be read as its arguments
    | {character: f"${command}$" for character, command in _MATH_SYMBOLS.items()}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", '"': "''", "–": "--", "—": "---", "…": r"\dots{}", "ß": r"\ss{}"}
    | {"‘": "`", "’": "'", "“": "``", "”": "''", "°": r"$^\circ$", "ø": r"\o{}", "Ø": r"\O{}"}
)
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0304\u0307\u0308\u030a\u030c\u0327", "`'^~=.\"rvc", strict=True))
_GREEK_CAPITALS = ("Gamma", "Delta", "Theta", "Lambda", "Xi", "Pi", "Sigma", "Upsilon", "Phi", "Psi", "Omega")


@dataclass(frozen=True)
class _Column:
    header: str
    cells: list[str]
    widths: list[float]  # of the cells on one line
    width: float  # of the column; wider cells wrap
    is_text: bool


def convert_to_latex(table: Table) -> str:
    """One or more `table` floats. They need the packages amssymb, booktabs and graphicx."""
    caption, continuation = f"{table.title}. {table.caption}", f"{table.title} (continued)."
    floats: list[list[str]] = [[]]
    free_height, page_height = (_PAGE_LINES - len(text) / _CAPTION_LINE_CHARACTERS for text in (caption, continuation))
    for columns in _split_columns(table):
        header_height = 3 + max(_count_lines(_estimate_width(column.header), column.width) for column in columns)
        row_heights = [
            min(_MAX_CELL_LINES, max(_count_lines(column.widths[index], column.width) for column in columns))
            + (1.5 if table.get_group_heading(index) else 0)
            for index in range(len(table.text))
        ]
        remaining_indices = range(len(table.text))
        while remaining_indices:
            heights = list(accumulate((row_heights[index] for index in remaining_indices), initial=header_height))[1:]
            row_count = max(1, bisect(heights, free_height))
            if floats[-1] and heights[-1] > free_height:  # a block that must break starts on a new float
                floats.append([])
                free_height = page_height
                continue
            floats[-1] += _format_tabular(table, columns, remaining_indices[:row_count])
            free_height, remaining_indices = free_height - heights[row_count - 1], remaining_indices[row_count:]

    output = [r"% Needs \usepackage{amssymb,booktabs,graphicx}"]
    for index, body in enumerate(floats):
        output += [r"\clearpage"] if index and index % _FLOATS_PER_FLUSH == 0 else []
        output += [r"\begin{table}[!htbp]", r"\centering"]
        output += [r"\addtocounter{table}{-1}"] if index else []
        output.append(rf"\caption{{{escape_latex(continuation if index else caption, allow_breaks=True)}}}")
        output += [r"\footnotesize\setlength{\tabcolsep}{4pt}", *body, r"\end{table}"]
    return "\n".join([*output, ""])


def escape_latex(text: str, allow_breaks: bool = False) -> str:
    """`text` as ASCII LaTeX. With `allow_breaks`, long words such as hashes and paths can break across lines."""
    words = unicodedata.normalize("NFC", text).split()
    if allow_breaks and any(len(word) > _MAX_WORD_LENGTH for word in words):
        part_pattern = rf"[(\[]?[^\W_]{{1,{_MAX_WORD_LENGTH}}}[\W_]?|."
        parts = (re.findall(part_pattern, word) if len(word) > _MAX_WORD_LENGTH else [word] for word in words)
        return " ".join(r"\allowbreak{}".join(map(escape_latex, word_parts)) for word_parts in parts)
    return re.sub(r"-(?=-)|[^A-Za-z0-9 .,:;()=+/\]'-]", _escape_character, " ".join(words))


def _escape_character(match: re.Match[str]) -> str:
    character = match[0]
    if character in _ESCAPES:
        return _ESCAPES[character]
    if character.isascii() and character.isprintable():
        return "-{}" if character == "-" else character  # two hyphens would form a dash
    name, decomposed = unicodedata.name(character, ""), unicodedata.normalize("NFKD", character)
    if name.startswith(("SUPERSCRIPT", "SUBSCRIPT")):
        return rf"\text{name.split()[0].lower()}{{{escape_latex(decomposed)}}}"
    if len(decomposed) == 2 and decomposed[0].isascii() and decomposed[1] in _ACCENTS:
        return rf"\{_ACCENTS[decomposed[1]]}{{{decomposed[0]}}}"
    if name.startswith(("GREEK", "MICRO", "OHM")) and "α" <= decomposed[0].lower() <= "ω" and decomposed[0] != "ο":
        letter = unicodedata.name(decomposed[0]).split()[-1].replace("LAMDA", "LAMBDA").lower()
        if character.islower() or letter.capitalize() in _GREEK_CAPITALS:
            return f"$\\{letter if character.islower() else letter.capitalize()}$"
    return f"(U+{ord(character):04X})"  # pdfLaTeX has no glyph for it


def _estimate_width(text: str) -> float:
    return sum(
        _CHARACTER_WIDTHS.get(character) or (6.4 if character.isupper() else 4.4 if character < "⁰" else 14.0)
        for character in text.replace("✓", "m").replace("−", "m")
    )


def _count_lines(text_width: float, column_width: float) -> int:
    """Ragged lines are about three quarters full."""
    return 1 if text_width <= column_width else math.ceil(text_width / (0.75 * column_width))


def _split_columns(table: Table) -> list[list[_Column]]:
    """Blocks of columns that fit the page. Each block repeats the text columns."""
    headers, cells, text_count = list(table.text.columns), table.text.to_numpy().T.tolist(), table.text_columns
    cell_widths, widths = [], []
    for index, (header, column) in enumerate(zip(headers, cells, strict=True)):
        factors = [_BOLD_FACTOR if (row_index, header) in table.bold_cells else 1 for row_index in range(len(column))]
        cell_widths.append([factor * _estimate_width(cell) for factor, cell in zip(factors, column, strict=True)])
        # A header wraps between its words, and a remark in parentheses wraps under its number.
        parts = (re.split(r" (?=\()", cell) if index >= text_count else [cell] for cell in column)
        part_widths = [factor * max(map(_estimate_width, one)) for factor, one in zip(factors, parts, strict=True)]
        width = max([1.0, *part_widths, *map(_estimate_width, header.split())])
        widths.append(min(width, _PAGE_WIDTH if index < text_count else _MAX_LABEL_WIDTH))
    # The widest text columns are narrowed to a common limit: so that all columns fit, if that leaves them legible.
    available = _PAGE_WIDTH - _COLUMN_PADDING * (len(headers) - 1)
    limit = _find_width_limit(widths[:text_count], available - sum(widths[text_count:]))
    if limit < _MIN_TEXT_WIDTH and text_count < len(headers):
        reserved = max(widths[text_count:]) + _COLUMN_PADDING * text_count
        limit = min(_MAX_LABEL_WIDTH, _find_width_limit(widths[:text_count], _PAGE_WIDTH - reserved))
    columns = [
        _Column(
            header, cells[i], cell_widths[i], min(widths[i], limit) if i < text_count else widths[i], i < text_count
        )
        for i, header in enumerate(headers)
    ]
    blocks = [columns[:text_count]]
    for column in columns[text_count:]:
        if len(blocks[-1]) > text_count and _get_block_width([*blocks[-1], column]) > _PAGE_WIDTH + 1:
            blocks.append(columns[:text_count])
        blocks[-1].append(column)
    return blocks


def _find_width_limit(widths: Sequence[float], total: float) -> float:
    """The largest limit for which the sum of min(width, limit) is at most `total`."""
    for index, width in enumerate(sorted(widths)):
        if width * (len(widths) - index) > total:
            return total / (len(widths) - index)
        total -= width
    return math.inf


def _get_block_width(columns: Sequence[_Column]) -> float:
    return sum(column.width for column in columns) + _COLUMN_PADDING * (len(columns) - 1)


def _format_text(text: str, text_width: float, width: float, is_left_aligned: bool, position: str = "t") -> str:
    if text_width <= width:
        return escape_latex(text)
    if (line_count := _count_lines(text_width, width)) > _MAX_CELL_LINES:
        text = text[: len(text) * _MAX_CELL_LINES // line_count] + "…"
    alignment = r"\raggedright" if is_left_aligned else r"\raggedleft"
    lines = [text] if is_left_aligned else re.split(r" (?=\()", text)
    content = r"\\".join(escape_latex(line, allow_breaks=True) for line in lines)
    return rf"\parbox[{position}]{{{math.ceil(width)}pt}}{{{alignment}\strut {content}\strut}}"


def _format_cell(column: _Column, row_index: int, is_bold: bool) -> str:
    text = _format_text(column.cells[row_index], column.widths[row_index], column.width, column.is_text)
    return rf"\textbf{{\boldmath {text}}}" if is_bold else text


def _format_tabular(table: Table, columns: Sequence[_Column], row_indices: range) -> list[str]:
    """The lines of one block. `\\resizebox` absorbs errors of the estimates, and narrower pages."""
    headers = [_format_text(one.header, _estimate_width(one.header), one.width, one.is_text, "b") for one in columns]
    lines = [
        r"\par\smallskip\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{@{{}}{''.join('l' if column.is_text else 'r' for column in columns)}@{{}}}}",
        *(r"\toprule", " & ".join(headers) + r" \\", r"\midrule"),
    ]
    for index in row_indices:
        if table.row_groups and (index == row_indices[0] or table.get_group_heading(index)):
            heading = _format_text(table.row_groups[index], _estimate_width(table.row_groups[index]), _PAGE_WIDTH, True)
            lines += [r"\addlinespace"] if index > row_indices[0] else []
            lines.append(rf"\multicolumn{{{len(columns)}}}{{@{{}}l@{{}}}}{{\itshape {heading}}} \\")
        cells = (_format_cell(column, index, (index, column.header) in table.bold_cells) for column in columns)
        lines.append(" & ".join(cells) + r" \\")
    return [*lines, r"\bottomrule", r"\end{tabular}}"]

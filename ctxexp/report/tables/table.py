"""A table of results, and its Markdown, LaTeX and CSV forms."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ctxexp.io.csv_writer import write_csv
from ctxexp.report.text import TextTable, escape_latex
from ctxexp.utils.outputs import OutputDirectory

ROWS_PER_PAGE = 64
"""The number of rows that fit on an A4 page."""

type RowGroup = Sequence[Sequence[str]]


@dataclass(frozen=True)
class ResultTable:
    name: str
    """The stem of the table's file names."""
    title: str
    header: Sequence[str]
    groups: Sequence[RowGroup]
    """The rows, in groups that horizontal rules separate."""
    notes: Sequence[str]
    text_column_count: int = 1
    """The number of leading columns that contain text; the others contain numbers."""
    csv_content: tuple[Sequence[str], Sequence[Sequence[object]]] | None = None
    """The header and rows of the CSV file, if a cell contains more than one number."""

    @property
    def rows(self) -> list[Sequence[str]]:
        return [row for group in self.groups for row in group]

    @property
    def file_names(self) -> list[str]:
        return [f"{self.name}.{extension}" for extension in ("tex", "md", "csv")]

    def to_markdown(self) -> str:
        table = TextTable(self.title, self.header, self.rows, self.notes, self.text_column_count)
        return table.to_text(markdown=True) + "\n"

    def to_latex(self) -> str:
        """Return a `table` float for each page of rows, scaled down if it is wider than the text."""

        def format_row(cells: Sequence[str]) -> str:
            return " & ".join(map(escape_latex, cells)) + r" \\"

        alignment = "l" * self.text_column_count + "r" * (len(self.header) - self.text_column_count)
        lines, pages = [r"% Needs \usepackage{booktabs,graphicx}"], self._split_pages()
        for number, page in enumerate(pages, 1):
            lines += [
                r"\begin{table}[htp]\centering\footnotesize",
                rf"\caption{{{escape_latex(self.title)}{' (continued)' * (number > 1)}}}",
                r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
                rf"\begin{{tabular}}{{{alignment}}}",
                *(r"\toprule", format_row(self.header)),
                *(line for group in page for line in (r"\midrule", *map(format_row, group))),
                *(r"\bottomrule", r"\end{tabular}}", r"\par\medskip\raggedright\scriptsize"),
                " ".join(map(escape_latex, self.notes)) if number == len(pages) else "",
                r"\end{table}",
            ]
        return "\n".join(lines) + "\n"

    def _split_pages(self) -> list[list[RowGroup]]:
        pages: list[list[RowGroup]] = [[]]
        for group in self.groups:
            for start in range(0, len(group), ROWS_PER_PAGE):
                chunk = group[start : start + ROWS_PER_PAGE]
                if sum(map(len, pages[-1])) + len(chunk) > ROWS_PER_PAGE:
                    pages.append([])
                pages[-1].append(chunk)
        return pages

    def write(self, output: OutputDirectory) -> None:
        """Write the files `file_names`."""
        latex_name, markdown_name, csv_name = self.file_names
        output.write_text(latex_name, self.to_latex())
        output.write_text(markdown_name, self.to_markdown())
        split = self.text_column_count
        rows = [[*row[:split], *map(_parse_cell, row[split:])] for row in self.rows]
        with output.write(csv_name) as temporary_path:
            write_csv(temporary_path, *(self.csv_content or (self.header, rows)))


def format_document(tables: Sequence[ResultTable]) -> str:
    """Return a LaTeX document that includes the .tex file of each table."""
    lines = [
        r"\documentclass{article}",
        r"\usepackage[T1]{fontenc}",
        r"\usepackage[a4paper,margin=15mm]{geometry}",
        r"\usepackage{lmodern,booktabs,graphicx,caption}",
        r"\captionsetup{labelformat=empty}",
        r"\begin{document}",
        *(rf"\input{{{table.name}}}\clearpage" for table in tables),
        r"\end{document}",
    ]
    return "\n".join(lines) + "\n"


def _parse_cell(cell: str) -> float | str:
    return float(cell) if re.fullmatch(r"[-+]?\d+\.\d+", cell) else str(cell)

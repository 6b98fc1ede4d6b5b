"""Tables for papers, built from run directories."""

from collections.abc import Sequence
from pathlib import Path

from ctxexp.report.outputs import open_output_directory
from ctxexp.report.tables.ciarp2010 import build_bulls_eye_table, build_descriptor_table
from ctxexp.report.tables.grid import build_grids
from ctxexp.report.tables.layouts import build_measure_table, build_overview
from ctxexp.report.tables.sibgrapi2024 import build_published_table
from ctxexp.report.tables.table import ResultTable, format_document
from ctxexp.runs import Run


def build_tables(runs: Sequence[Run]) -> list[ResultTable]:
    """Return the tables of each collection, followed by those that span collections."""
    grids = build_grids(runs)
    tables = [table for grid in grids for table in (build_measure_table(grid), build_published_table(grid))]
    tables += [build_descriptor_table(grids), build_bulls_eye_table(grids), build_overview(grids)]
    return [table for table in tables if table]


def write_tables(tables: Sequence[ResultTable], output_directory: Path) -> None:
    """Write each table as Markdown, CSV and LaTeX, and tables.tex, a document that includes them all.

    Nothing is written if one of the files would replace a file of the user.
    """
    output = open_output_directory(output_directory)
    output.check_writable(["tables.tex", *(name for table in tables for name in table.file_names)])
    for table in tables:
        table.write(output)
    output.write_text("tables.tex", format_document(tables))

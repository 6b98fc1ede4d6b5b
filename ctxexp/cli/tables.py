"""`ctxexp tables`: result tables from run directories."""

from pathlib import Path

from ctxexp.cli.parser import Parser
from ctxexp.report.tables import build_tables, write_tables
from ctxexp.runs import Run
from ctxexp.utils.progress import logger


def main(arguments: list[str]) -> int:
    """Run the command with the `arguments` that follow its name, and return the exit status."""
    parser = Parser("ctxexp tables", description="Write the papers' tables as Markdown, CSV and LaTeX.")
    parser.add_argument(
        "runs", metavar="RUNS_DIR", type=Path, nargs="+", help="runs at any depth in it are read"
    )
    parser.add_argument("--out", type=Path, help="the output directory (default: RUNS_DIR/tables)")
    options = parser.parse_args(arguments)
    tables = build_tables([run for root in options.runs for run in Run.find_all(root)])
    output_directory = options.out or options.runs[0] / "tables"
    write_tables(tables, output_directory)
    print("\n".join(table.to_markdown() for table in tables), end="")
    logger.info(f"\nSaved in {output_directory}. `pdflatex tables.tex` there compiles them all.")
    return 0

"""`ctxexp report`: the page of a run or of a sweep, and its figures."""

from pathlib import Path

from ctxexp.cli.parser import Parser
from ctxexp.report.figures import write_figures
from ctxexp.report.outputs import PAGE_FILE_NAME, open_output_directory
from ctxexp.report.page.run_page import write_run_page
from ctxexp.report.page.sweep_page import write_sweep_page
from ctxexp.runs import Run
from ctxexp.utils.progress import format_byte_count, logger


def main(arguments: list[str]) -> int:
    """Run the command with the `arguments` that follow its name, and return the exit status."""
    parser = Parser("ctxexp report", description="Write RUN_DIR/report.html: one file, which works offline.")
    parser.add_argument(
        "directory", metavar="RUN_DIR", type=Path, help="the directory of a run or of a sweep"
    )
    parser.add_argument("--figures", action="store_true", help="also write PDF and PNG to RUN_DIR/figures")
    parser.add_argument(
        "--query",
        metavar="NAME",
        help="the query for the figures, by its name or a part of it "
        "(default: the one that gained most; without labels, the one with the median change)",
    )
    options = parser.parse_args(arguments)
    directory = options.directory.expanduser()
    is_single_run = (directory / "run.json").exists()
    runs = [Run.open(directory)] if is_single_run else Run.find_all(directory)
    open_output_directory(directory).check_writable([PAGE_FILE_NAME])
    if options.figures or options.query is not None:
        for path in write_figures(runs, directory, options.query):
            logger.info(f"{path} and .png")
    page_path = write_run_page(runs[0]) if is_single_run else write_sweep_page(runs, directory)
    logger.info(f"Open this page in a browser ({format_byte_count(page_path.stat().st_size)}):")
    print(page_path)
    return 0

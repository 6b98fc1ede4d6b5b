"""The directories that reports write to, and recognizing the files of releases that recorded no checksums."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ctxexp.utils.outputs import OutputDirectory

PAGE_FILE_NAME = "report.html"
SUMMARY_FILE_NAMES = ("summary.md", "sweep.csv")
CURVE_FILE_NAMES = ("curve.png", "curve.pdf")

_MARKDOWN_TABLE = rb"\*\*.+\*\*\r?\n\r?\n\|.*\|\r?\n\|[-:|]+\|\r?\n"
_CONTENT_PATTERNS = {
    PAGE_FILE_NAME: rb"<!doctype html>\n(?:<.*>\n){6}<title>.* ctxexp</title>\n",
    "summary.md": _MARKDOWN_TABLE + rb"(?s:.*)\n(?:Protocol \w+: .* queries with no match\.|No labels: )",
    "sweep.csv": rb"(?:.*,)?stage,method,measure,value,run\n",
    "tables.tex": rb"(?:\\.*\n){4}\\captionsetup\{labelformat=empty\}\s+\\begin\{document\}\s+"
    rb"(?:\\input\{.*\}\\clearpage\s+)+\\end\{document\}\s*\Z",
    ".tex": rb"% Needs \\usepackage\{booktabs,graphicx\}\s(?s:.*)\\end\{table\}\s*\Z",
    ".md": _MARKDOWN_TABLE,
    ".csv": rb"(?:Method|Feature|Descriptor),",
    # Matplotlib's other PDF files have a creation date, and its other PNG files rarely have 250 dpi.
    ".pdf": rb"(?s)%PDF(?!.*/CreationDate).*/Creator \(Matplotlib ",
    ".png": rb"(?s)\x89PNG.{,80}Software\x00Matplotlib.{,80}pHYs\x00\x00\x26\x73",
}
_COMPANION_SUFFIXES = {".md": ".tex", ".csv": ".tex", ".png": ".pdf"}
"""The content of these files is weak evidence, so the file that was written with them must match too."""


class FigureFiles(NamedTuple):
    """The destination of a figure: `stem`.png and `stem`.pdf in `output`."""

    output: OutputDirectory
    stem: str

    @property
    def names(self) -> tuple[str, str]:
        return f"{self.stem}.png", f"{self.stem}.pdf"


def open_output_directory(path: Path) -> OutputDirectory:
    """Return `path` as a directory that recognizes ctxexp's summaries, pages, figures and tables."""
    return OutputDirectory(path, _has_report_content)


def check_sweep_files(
    directory: Path, names: Iterable[str] = (*SUMMARY_FILE_NAMES, *CURVE_FILE_NAMES)
) -> None:
    """Raise InputError if writing `names` in `directory` would replace a file of the user."""
    open_output_directory(directory).check_writable(names)


def _has_report_content(path: Path) -> bool:
    kind = path.name if path.name in _CONTENT_PATTERNS else path.suffix
    if not (
        path.is_file() and kind in _CONTENT_PATTERNS and re.match(_CONTENT_PATTERNS[kind], path.read_bytes())
    ):
        return False
    return kind not in _COMPANION_SUFFIXES or _has_report_content(path.with_suffix(_COMPANION_SUFFIXES[kind]))

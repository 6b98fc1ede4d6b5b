"""Formatting tables as text, and escaping users' strings for Markdown, LaTeX and terminals."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tabulate import tabulate

from ctxexp.utils.progress import escape_control_characters

_LATEX_ESCAPES = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "†": r"\dag{}",
    "α": r"$\alpha$",
    **{character: f"${character}$" for character in "<>|"},
    **{character: f"{{{character}}}" for character in "[*"},
    **{character: f"\\{character}" for character in "&%$#_{}"},
}


class Bold(str):
    """A cell that is bold in the formats that support it."""


def escape_markdown(text: str) -> str:
    """Escape Markdown syntax, except underscores within a word, which are literal."""
    escaped = re.sub(
        r"[\\`*<>\[\]|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(escape_plain_text(text).split())
    )
    return f"**{escaped}**" if isinstance(text, Bold) else escaped


def escape_latex(text: str) -> str:
    """Escape LaTeX syntax."""
    escaped = "".join(
        _LATEX_ESCAPES.get(character, character) for character in " ".join(escape_plain_text(text).split())
    )
    return rf"\textbf{{{escaped}}}" if isinstance(text, Bold) else escaped


def escape_plain_text(text: str) -> str:
    """Escape terminal control characters, and replace other unprintable characters by spaces."""
    return "".join(
        character if character.isprintable() else " " for character in escape_control_characters(text)
    )


def format_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], markdown: bool = False, text_column_count: int = 1
) -> str:
    """Return a table with `text_column_count` left-aligned columns, followed by right-aligned ones."""
    escape = escape_markdown if markdown else escape_plain_text
    alignments = ["left"] * text_column_count + ["right"] * (len(header) - text_column_count)
    return tabulate(
        [list(map(escape, row)) for row in rows],
        list(map(escape, header)),
        "pipe" if markdown else "simple",
        disable_numparse=True,
        colalign=alignments if rows else None,
    )


@dataclass(frozen=True)
class TextTable:
    """A table with a title above it and notes below it."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str]
    text_column_count: int = 1

    def to_text(self, markdown: bool = False) -> str:
        """Return Markdown, or else plain text for the terminal."""
        body = format_table(self.header, self.rows, markdown, self.text_column_count)
        if markdown:
            return "\n\n".join([escape_markdown(Bold(self.title)), body, *map(escape_markdown, self.notes)])
        notes = "\n".join(map(escape_plain_text, self.notes))
        return "\n\n".join(filter(None, [escape_plain_text(self.title), body, notes]))


def format_mean_std(mean: float, std: float) -> str:
    """Return `mean ± std` with two decimals, or the mean alone if `std` is 0."""
    return f"{mean:.2f} ± {std:.2f}" if std else f"{mean:.2f}"

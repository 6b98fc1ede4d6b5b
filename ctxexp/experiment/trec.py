"""TREC run and qrels files, for trec_eval, ranx and the like."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

import numpy as np

from ctxexp.evaluation.relevance import IGNORED
from ctxexp.evaluation.scores import Scorer
from ctxexp.io.csv_writer import write_text

# trec_eval reads a line that starts with # as a comment.
_UNSAFE_CHARACTERS = re.compile(r"^#|[\s%\x00-\x1f\udc80-\udcff]")


def write_trec(
    directory: Path, names: Sequence[str], lists: np.ndarray, scores: np.ndarray, scorer: Scorer | None = None
) -> None:
    """Write run.trec and, with a `scorer`, qrels.trec. The queries of `lists` [m, L] are the last m `names`.

    The format cannot mark an item as ignored, so the run omits the items that the protocol ignores.
    """
    directory.mkdir(parents=True, exist_ok=True)
    tokens = np.array([encode_name(name) for name in names], object)
    query_tokens = tokens[len(names) - len(lists) :]
    write_text(directory / "run.trec", _format_run(query_tokens, tokens, lists, scores, scorer))
    if scorer is not None:
        write_text(directory / "qrels.trec", _format_qrels(query_tokens, tokens, scorer))


def encode_name(name: str) -> str:
    """Return `name` without whitespace. `urllib.parse.unquote` restores it."""
    return _UNSAFE_CHARACTERS.sub(lambda match: quote(match[0], errors="surrogateescape"), name)


def _break_ties(scores: np.ndarray) -> np.ndarray:
    """Lower tied float32 `scores` by the least amounts that make them fall, since readers sort by score."""
    bits, offsets = scores.view(np.int32).astype(np.int64), np.arange(len(scores))
    ordinals = np.minimum.accumulate(np.where(bits < 0, -(bits & 0x7FFFFFFF), bits) + offsets) - offsets
    return np.copysign(np.abs(ordinals).astype(np.int32).view(np.float32), ordinals, dtype=np.float32)


def _format_run(
    query_tokens: np.ndarray, tokens: np.ndarray, lists: np.ndarray, scores: np.ndarray, scorer: Scorer | None
) -> Iterator[str]:
    fields = np.empty((lists.shape[1], 4), object)
    fields[:, 2] = range(1, len(fields) + 1)
    for row, ids in enumerate(lists):
        kept = scorer.mark_relevance(np.array([row]), ids[None])[0] != IGNORED if scorer else slice(None)
        lines = fields[: len(ids[kept])]
        lines[:, 0], lines[:, 1], lines[:, 3] = (
            query_tokens[row],
            tokens[ids[kept]],
            _break_ties(scores[row, kept]),
        )
        yield "%s Q0 %s %d %.9g ctxexp\n" * len(lines) % tuple(lines.ravel().tolist())


def _format_qrels(query_tokens: np.ndarray, tokens: np.ndarray, scorer: Scorer) -> Iterator[str]:
    for row, query in enumerate(query_tokens):
        judgements = zip(tokens[scorer.find_relevant(row)], scorer.find_grades(row).tolist(), strict=True)
        yield "".join(f"{query} 0 {token} {grade:g}\n" for token, grade in judgements)

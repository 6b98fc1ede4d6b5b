"""From each query's judgements to the relevance of the Medium, Easy and Hard setups."""

import numpy as np

from ctxexp.errors import InputError, format_parameter
from ctxexp.evaluation.context import EvaluationContext
from ctxexp.evaluation.relevance import QrelsRelevance

GRADES = ("easy", "hard", "junk")
SETUPS = {"": ("easy", "hard"), "-Easy": ("easy",), "-Hard": ("hard",)}
"""Maps the suffix of a measure's name to the relevant grades. Medium has no suffix."""


def has_numeric_grades(context: EvaluationContext) -> bool:
    return any("gains" in query for query in context.ground_truth.judgements or ())


def build_setups(context: EvaluationContext) -> dict[str, QrelsRelevance]:
    """Return Medium's relevance by its suffix; and Easy's and Hard's, if both grades occur."""
    judgements = _check_judgements(context)
    ignored = [np.concatenate([query[grade] for grade in GRADES]) for query in judgements]
    gains = [query["gains"] for query in judgements] if has_numeric_grades(context) else None
    setups = {
        suffix: QrelsRelevance(
            [np.unique(np.concatenate([query[grade] for grade in grades])) for query in judgements],
            ignored,
            context.gallery_size,
            gains,
        )
        for suffix, grades in SETUPS.items()
    }
    if not setups[""].relevant_counts.any():
        raise InputError(f"{context.name}: no query has an easy or a hard match; check the judgements")
    if not all(relevance.relevant_counts.any() for relevance in setups.values()):
        setups = {"": setups[""]}
    for suffix, relevance in setups.items():
        if unmatched_count := int((relevance.relevant_counts == 0).sum()):
            context.warnings.append(
                f"Queries with no match are left out of MAP{suffix}: "
                f"{unmatched_count:,} of {len(judgements):,}."
            )
    return setups


def _check_judgements(context: EvaluationContext) -> list[dict[str, np.ndarray]]:
    """Return each query's sorted ids of every grade, and any gains. The query's own item becomes junk."""
    judgements, gallery_ids = context.ground_truth.judgements, context.ground_truth.query_gallery_ids
    if judgements is None:
        raise InputError(
            f"{context.name} needs each query's easy, hard and junk items; set "
            f"{format_parameter('dataset.judgements')}, or score by labels with "
            f"{format_parameter('protocol', 'reid')} {format_parameter('protocol.ap', 'trapezoid')}"
        )
    if len(judgements) != context.list_count:
        raise InputError(
            f"{context.name}: {len(judgements):,} judgements for {context.list_count:,} queries; "
            "give one for each query"
        )
    checked, is_numeric = [], has_numeric_grades(context)
    for row, query in enumerate(judgements):
        easy, hard, junk = (np.asarray(query.get(grade, ()), np.int64) for grade in GRADES)
        ids, gains = (
            np.concatenate([easy, hard, junk]),
            np.asarray(query.get("gains", np.ones(len(easy))), "f"),
        )
        if len(invalid_ids := ids[(ids < 0) | (ids >= context.gallery_size)]):
            raise InputError(
                f"{context.name}: the judgements of query {row} contain id {invalid_ids[0]}, "
                f"which is not in the gallery; ids run from 0 to {context.gallery_size - 1}"
            )
        if is_numeric and (len(hard) or gains.shape != easy.shape or not (gains > 0).all()):
            raise InputError(
                f"{context.name}: query {row} needs a positive value in gains for each id in easy, "
                "and no hard ids"
            )
        query_id = -1 if gallery_ids is None else gallery_ids[row]
        easy, indices = np.unique(easy, return_index=True)
        checked.append(
            {
                "easy": easy[easy != query_id],
                "hard": hard[hard != query_id],
                "junk": junk if query_id < 0 else np.append(junk, query_id),
                "gains": gains[indices][easy != query_id],
            }
        )
    return checked

"""The protocols: what counts as a match, and which measures are reported. They check their input at once."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from ctxexp.errors import InputError, format_parameter, make_unknown_choice_error
from ctxexp.evaluation.context import Cutoffs, EvaluationContext
from ctxexp.evaluation.ground_truth import GroundTruth
from ctxexp.evaluation.judgements import build_setups, has_numeric_grades
from ctxexp.evaluation.measures import CUTOFF_R, Formula, Measure
from ctxexp.evaluation.relevance import LabelRelevance, encode_categories
from ctxexp.evaluation.scores import Scorer
from ctxexp.parameters import check_parameters, get_parameters

ApRule = Literal["plain", "trapezoid"]
AP_FORMULAS = {"plain": Formula.AP, "trapezoid": Formula.TRAPEZOID_AP}


def build_udlf_scorer(
    context: EvaluationContext,
    *,
    precision: Cutoffs = (10, 20, 30, 50, 80),
    recall: Cutoffs = (40,),
    ndcg: Cutoffs = (10,),
) -> Scorer:
    """UDLF's measures (Valem and Pedronette, ICMR 2017): every item is a query, and relevant to itself."""
    if context.query_count:
        raise InputError(
            f"{context.name} needs every item to be a query, but there are separate queries; "
            f"use {format_parameter('protocol', 'reid')} or {format_parameter('protocol', 'metric')}"
        )
    relevance = LabelRelevance(context.classes, None, 0)
    unmatched_count = context.count_unmatched(
        relevance.relevant_counts == 1,
        f"score full AP by finding themselves ({format_parameter('protocol', 'metric')} leaves them out)",
    )
    recalls = context.build_measures(relevance, recall=("Recall", Formula.RECALL, recall))
    measures = [
        *context.build_measures(relevance, precision=("P", Formula.PRECISION, precision)),
        *(replace(measure, is_class_mean=True) for measure in recalls),
        Measure("MAP", Formula.CAPPED_AP, context.depth, relevance),
        *context.build_measures(relevance, ndcg=("nDCG", Formula.NDCG, ndcg)),
    ]
    rules = "the query counts as a match; plain AP over min(depth, class size)"
    return context.create_scorer(measures, rules, unmatched_count)


def build_metric_scorer(
    context: EvaluationContext,
    *,
    recall: Cutoffs = (1, 2, 4, 8),
    precision: Cutoffs = (),
    ndcg: Cutoffs = (10,),
) -> Scorer:
    """Metric learning (Musgrave, Belongie and Lim, ECCV 2020). Recall@k is CMC@k here."""
    relevance, spare = context.build_label_relevance(), int(not context.query_count)
    unmatched_count = context.count_unmatched(relevance.relevant_counts == 0)
    if (min_depth := int(relevance.relevant_counts.max()) + spare) > context.depth:
        raise InputError(
            f"{context.name}: MAP@R needs lists as long as the largest class, {min_depth}, but they have "
            f"{context.depth} items; set {format_parameter('ranking.depth', min_depth)}, or use "
            f"{format_parameter('protocol', 'reid')}, which has no MAP@R"
        )
    measures = [
        *context.build_measures(
            relevance,
            spare,
            recall=("Recall", Formula.HIT, recall),
            precision=("P", Formula.PRECISION, precision),
        ),
        Measure("R-precision", Formula.PRECISION, CUTOFF_R, relevance),
        Measure("MAP@R", Formula.AP, CUTOFF_R, relevance),
        Measure("MAP", Formula.AP, context.depth, relevance),
        *context.build_measures(relevance, spare, ndcg=("nDCG", Formula.NDCG, ndcg)),
        Measure("MRR", Formula.RECIPROCAL_RANK, context.depth, relevance),
    ]
    rule = "separate queries" if context.query_count else "the query is left out"
    return context.create_scorer(measures, f"{rule}; plain AP", unmatched_count, headline="MAP@R")


def build_reid_scorer(
    context: EvaluationContext,
    *,
    cmc: Cutoffs = (1, 5, 10),
    precision: Cutoffs = (10,),
    recall: Cutoffs = (),
    ndcg: Cutoffs = (10,),
    ap: ApRule = "plain",
    junk: int | str | None = None,
    tail: bool | None = None,
) -> Scorer:
    """Re-identification (Zheng et al., ICCV 2015). Without cameras, it is plain retrieval by label."""
    cameras, spare = _encode_cameras(context), int(not context.query_count)
    # Only re-identification sets give the label -1 a meaning. Elsewhere it is an ordinary class.
    junk_class = _find_junk_class(context, -1 if junk is None and cameras is not None else junk)
    relevance = context.build_label_relevance(cameras, junk_class)
    unmatched_count = context.count_unmatched(relevance.relevant_counts == 0)
    ranked_depth = context.resolve_ranked_depth(tail)
    measures = [
        *context.build_measures(
            relevance,
            spare,
            cmc=("CMC", Formula.HIT, cmc),
            precision=("P", Formula.PRECISION, precision),
            recall=("Recall", Formula.RECALL, recall),
        ),
        Measure("MAP", AP_FORMULAS[ap], ranked_depth, relevance),
        *context.build_measures(relevance, spare, ndcg=("nDCG", Formula.NDCG, ndcg)),
        Measure("MRR", Formula.RECIPROCAL_RANK, ranked_depth, relevance),
    ]
    rule = "no cameras" if cameras is None else "matches from the query's camera are ignored"
    if cameras is None and not context.query_count:
        rule += ", the query is left out"
    return context.create_scorer(measures, f"{rule}; {ap} AP", unmatched_count)


def build_revisited_scorer(
    context: EvaluationContext,
    *,
    precision: Cutoffs = (1, 5, 10),
    ndcg: Cutoffs = (10,),
    ap: ApRule = "trapezoid",
    tail: bool | None = None,
) -> Scorer:
    """Revisited Oxford and Paris (Radenović et al., CVPR 2018). Also qrels with numeric grades."""
    setups, is_graded = build_setups(context), has_numeric_grades(context)
    medium, cutoffs = setups[""], context.check_cutoffs("precision", precision)
    ranked_depth = context.resolve_ranked_depth(bool(tail) if is_graded else tail)
    title, formula = ("P", Formula.PRECISION) if is_graded else ("mP", Formula.CAPPED_PRECISION)
    measures = [
        *(Measure(f"MAP{suffix}", AP_FORMULAS[ap], ranked_depth, setups[suffix]) for suffix in setups),
        *(Measure(f"{title}@{k}{suffix}", formula, k, setups[suffix]) for suffix in setups for k in cutoffs),
        *context.build_measures(
            medium, ndcg=("nDCG", Formula.GRADED_NDCG if is_graded else Formula.NDCG, ndcg)
        ),
        Measure("MRR", Formula.RECIPROCAL_RANK, ranked_depth, medium),
    ]
    rule = "numeric grades, linear gains in nDCG" if is_graded else "Medium unless named, junk is ignored"
    return context.create_scorer(measures, f"{rule}; {ap} AP", int((medium.relevant_counts == 0).sum()))


PROTOCOLS: dict[str, Callable[..., Scorer]] = {
    "udlf": build_udlf_scorer,
    "metric": build_metric_scorer,
    "reid": build_reid_scorer,
    "revisited": build_revisited_scorer,
}


def build_scorer(
    settings: Mapping[str, Any],
    ground_truth: GroundTruth,
    item_count: int,
    query_count: int,
    depth: int,
    presets: Mapping[str, Any] = {},
    has_distances: bool = False,
) -> Scorer:
    """Check a protocol against the data, and return its scorer.

    Args:
        settings: The protocol's `name` and parameters.
        ground_truth: The labels or judgements.
        item_count: The number of gallery items and separate queries.
        query_count: The number of separate queries, which are the last items. With 0, every item is a query.
        depth: The length of the lists.
        presets: A dataset's default cutoffs.
        has_distances: Whether the scorer will get the plain order of the whole gallery.
    """
    explicit = {key: value for key, value in settings.items() if value is not None}
    name = _resolve_protocol(explicit.pop("name", "auto"), ground_truth, query_count)
    keys = get_parameters(PROTOCOLS[name]).keys()
    for key in explicit.keys() - keys:
        if others := [other for other in PROTOCOLS if key in get_parameters(PROTOCOLS[other])]:
            raise InputError(
                f"{format_parameter(f'protocol.{key}')} does not apply to {name}, the protocol in use; "
                f"remove it, or set {format_parameter('protocol', others[0])}"
            )
    # A dataset's recall cutoffs are for the share of a class that is found, which `metric` does not report.
    defaults = {key: presets[key] for key in keys if key in presets and (name, key) != ("metric", "recall")}
    parameters = check_parameters(PROTOCOLS[name], {**defaults, **explicit}, "protocol")
    context = EvaluationContext(name, ground_truth, item_count, query_count, depth, explicit, has_distances)
    return PROTOCOLS[name](context, **parameters)


def _resolve_protocol(name: str, ground_truth: GroundTruth, query_count: int) -> str:
    if name in PROTOCOLS:
        return name
    if name != "auto":
        raise make_unknown_choice_error("protocol", name, [*PROTOCOLS, "auto"])
    if ground_truth.judgements is not None and (query_count or ground_truth.labels is None):
        return "revisited"
    return "reid" if query_count else "udlf"


def _encode_cameras(context: EvaluationContext) -> np.ndarray | None:
    if (cameras := context.ground_truth.cameras) is None:
        return None
    codes = encode_categories(context.check_item_values(cameras, "cameras"))
    if not codes.any():
        raise InputError(
            f"{context.name}: all items come from one camera, '{cameras[0]}', so every match "
            "would be ignored; check the cameras, or remove them"
        )
    return codes


def _find_junk_class(context: EvaluationContext, label: int | str | None) -> int:
    """Return the code of the class with `label`, or -1."""
    if label is None:
        return -1
    junk_items = np.flatnonzero(context.labels.astype(str, copy=False) == str(label))
    if len(junk_items):
        context.warnings.append(f"Items labeled {label} are ignored as junk: {len(junk_items):,}.")
        return int(context.classes[junk_items[0]])
    if "junk" in context.explicit_keys and str(label) != "-1":  # loaders have removed the items labeled -1
        key = format_parameter("protocol.junk", label)
        raise InputError(f"{key}: no item has this label; check its spelling, or remove it")
    return -1

"""The headings that give a column, an array or a JSON key its role."""

import re
from collections.abc import Sequence
from typing import Literal

type ItemRole = Literal["name", "label", "camera"]
type Role = ItemRole | Literal["vectors", "distances", "lists", "query", "item", "rank", "score", "grade"]

ITEM_ROLES: tuple[ItemRole, ...] = ("name", "label", "camera")
_HEADINGS: dict[Role, str] = {
    "name": "name names filename filenames file files filepath path paths imagename imagepath imagefile "
    "image images img imgname imgpath imageid imgid item itemid id ids docid key query",
    "label": "label labels class classes classname classid labelname labelid category target targets "
    "identity pid pids personid gnd y",
    "camera": "camera cameras cam cams camid camids cameraid",
    "vectors": "features feats embeddings embedding vectors vector feature feat fea embs emb vecs vec "
    "descriptors descriptor x data",
    "distances": "distances distance dists dist distmat similarities similarity sims sim scores d",
    "lists": "rankings ranks lists neighbors neighbours indices ids idx knn i",
    "query": "query queryid qid queryname queryimage topic source",
    "item": "item itemid neighbor neighbour neighborid corpusid docid doc docno document gallery target",
    "rank": "rank position",
    "score": "score similarity distance",
    "grade": "grade relevance rel score",
}
HEADINGS = {role: tuple(candidates.split()) for role, candidates in _HEADINGS.items()}
"""The normalized headings of each role, the most specific first."""
ITEM_HEADINGS = frozenset(heading for role in ITEM_ROLES for heading in HEADINGS[role])
TABLE_HEADINGS = ITEM_HEADINGS | {*HEADINGS["query"], *HEADINGS["grade"], "embedding", "vector"} - {"source"}
"""Those that identify a row of text as a header."""


def normalize_heading(title: str) -> str:
    """Return `title` without letter case and punctuation."""
    return re.sub(r"[\W_]+", "", title.casefold())


def find_heading(titles: Sequence[str], role: Role) -> int | None:
    """Return the index of the title that names `role`. A nested `metadata.label` counts as `label`."""
    headings = [normalize_heading(title) for title in titles]
    leaves = [normalize_heading(title.rpartition(".")[2]) for title in titles]
    candidates = [
        word for word in HEADINGS[role] if word != "y" or "x" not in headings
    ]  # x and y are coordinates
    return next(
        (forms.index(word) for forms in (headings, leaves) for word in candidates if word in forms), None
    )

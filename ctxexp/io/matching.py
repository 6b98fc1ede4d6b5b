"""Matching of item names between files, and the conditions under which rows may be matched by position."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from urllib.parse import unquote

from ctxexp.errors import InputError
from ctxexp.io.table import RowOrder
from ctxexp.validation.labels import normalize_label


def match_names(names: Sequence[str], keys: Sequence[str]) -> list[list[int]]:
    """Return, for each name, the indices of the keys that refer to it.

    An exact match wins. Otherwise two paths match if one ends with the other, whatever their slashes, Unicode
    form, percent-encoding and letter case, and a key may omit the extension. A key that fits two names
    matches neither.
    """
    exact_indices = _index_keys(keys, lambda key: [key])
    if all(name in exact_indices for name in names):
        return [exact_indices[name] for name in names]
    suffixes_by_key = {key: _list_path_suffixes(key) for key in exact_indices}
    path_indices = _index_keys(keys, lambda key: suffixes_by_key[key][:1])
    suffix_indices = _index_keys(keys, suffixes_by_key.__getitem__)

    def match_loosely(name: str) -> list[int]:
        for form in (name, re.sub(r"\.\w{1,5}$", "", name)):
            path, *suffixes = _list_path_suffixes(form)
            for indices in (
                path_indices.get(path),
                suffix_indices.get(path),
                *map(path_indices.get, suffixes),
            ):
                if indices:
                    return indices
        return []

    matches = [exact_indices.get(name) or match_loosely(name) for name in names]
    match_counts = Counter(index for indices in matches for index in indices)
    return [
        indices if name in exact_indices or all(match_counts[index] == 1 for index in indices) else []
        for name, indices in zip(names, matches, strict=True)
    ]


def map_keys_to_ids(names: Sequence[str], keys: Sequence[str]) -> dict[str, int]:
    """Return the index in `names` of each of `keys` that refers to one."""
    keys = list(dict.fromkeys(keys))
    ids = {name: item for item, name in enumerate(names)}
    if all(key in ids for key in keys):
        return {key: ids[key] for key in keys}
    return {keys[index]: item for item, indices in enumerate(match_names(names, keys)) for index in indices}


def get_natural_sort_key(name: str) -> str:
    """Return a key that sorts 2 before 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def is_naturally_sorted(names: Sequence[str]) -> bool:
    keys = list(map(get_natural_sort_key, names))
    return keys == sorted(keys)


def find_row_numbering(keys: Sequence[str], item_count: int) -> list[str] | None:
    """Return the row numbers, from 0 or from 1, if `keys` are those in any order."""
    numberings = (list(map(str, range(start, start + item_count))) for start in (0, 1))
    return next(
        (numbers for numbers in numberings if len(keys) == item_count and {*numbers} == {*keys}), None
    )


def check_positional_match(
    source: str, names: Sequence[str] | None, row_ids: Sequence[str] | None, row_order: RowOrder
) -> None:
    """Raise InputError if the rows of `source` may be in another order than the items that they describe."""
    if row_ids and find_row_numbering(row_ids, len(row_ids)):
        cause = (
            f"a saved index ({', '.join(row_ids[:3])}, …) shows that rows were shuffled; "
            "save the files without an index if they have one order, or"
        )
    elif row_order == "arbitrary":
        cause = "the format of the data does not keep the order in which the items were written;"
    elif row_order == "sorted" and names and list(names) == sorted(names) and not is_naturally_sorted(names):
        cause = "the items' names sort differently as text and as numbers (10 before or after 2);"
    else:
        return
    raise InputError(
        f"{source}: cannot be matched to the items by position, since {cause} "
        "use a table that has each item's name beside its label"
    )


def _index_keys(keys: Sequence[str], list_forms: Callable[[str], list[str]]) -> dict[str, list[int]]:
    indices = defaultdict(list)
    for index, key in enumerate(keys):
        for form in list_forms(key):
            indices[form].append(index)
    return dict(indices)


def _list_path_suffixes(path: str) -> list[str]:
    """Return a/b/c, b/c and c, normalized."""
    parts = re.split(r"[/\\]+", unicodedata.normalize("NFKC", normalize_label(unquote(path))).casefold())
    parts = [part for part in parts if part not in ("", ".")] or [""]
    return ["/".join(parts[start:]) for start in range(len(parts))]

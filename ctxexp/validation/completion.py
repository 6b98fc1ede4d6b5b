"""Completion of ranked lists that are shorter than the others."""

import numpy as np

from ctxexp.kernels import kernel


@kernel
def complete_lists(lists: np.ndarray, lengths: np.ndarray, permutation: np.ndarray) -> None:
    """Fill lists[q, lengths[q]:] in place, by a breadth-first search over the original entries.

    Once no further item is reachable, items are taken from `permutation`, at an offset that depends on the
    query. Ids in sequence would create hubs, or leak the classes of data that is sorted by class.
    """
    item_count, depth = lists.shape
    last_query = np.full(item_count, -1, np.int32)
    for query in range(item_count):
        row, length = lists[query], lengths[query]
        if length == depth:
            continue
        for item in row[:length]:
            last_query[item] = query
        position = 1
        while position < length < depth:
            for item in lists[row[position], : lengths[row[position]]]:
                if last_query[item] != query and length < depth:
                    last_query[item], row[length] = query, item
                    length += 1
            position += 1
        offset = permutation[query]
        while length < depth:
            item = permutation[offset % item_count]
            if last_query[item] != query:
                row[length] = item
                length += 1
            offset += 1

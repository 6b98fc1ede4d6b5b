"""Seeded collections for the benchmarks, of any size, with distributions that no method was tuned on."""

import numpy as np


def make_clusters(
    item_count: int, dimension_count: int, class_size: int = 100, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Return shuffled float32 vectors and their labels: overlapping classes, about 50 per superclass.

    The variance decreases along the axes, as it does in learned embeddings.
    """
    rng = np.random.default_rng(seed)
    class_count = max(2, item_count // class_size)
    superclass_centers = rng.standard_normal((max(1, class_count // 50), dimension_count), np.float32)
    centers = superclass_centers[rng.integers(len(superclass_centers), size=class_count)]
    centers += 0.7 * rng.standard_normal(centers.shape, np.float32)
    labels = rng.integers(class_count, size=item_count)
    vectors = rng.standard_normal((item_count, dimension_count), np.float32)
    vectors += centers[labels]
    vectors *= np.arange(1, dimension_count + 1, dtype=np.float32) ** -0.35
    return vectors, labels


def make_irregular_collections(item_count: int, dimension_count: int = 128) -> dict[str, np.ndarray]:
    """Return vectors with large classes, small classes, duplicates and hubs, by description."""
    vectors = make_clusters(item_count, dimension_count)[0]
    rng = np.random.default_rng(1)
    return {
        "classes of 100": vectors,
        "classes of 5": make_clusters(item_count, dimension_count, class_size=5)[0],
        "50 copies each": vectors[rng.integers(item_count // 50, size=item_count)],
        "hubs": rng.standard_normal((item_count, dimension_count), np.float32)
        * rng.uniform(0.3, 1, (item_count, 1)).astype(np.float32),
    }

"""The first paper's pipeline on the tools that it used: timm, umap-learn, a ball tree and the UDLF binary.

The benchmarks compare ctxexp with it. It prints a line of JSON with its MAP and seconds for each K.
"""

import json
import sys
from collections.abc import Sequence
from time import perf_counter

import numpy as np


def extract_with_timm(model: str, paths: Sequence[str]) -> np.ndarray:
    import timm
    import torch
    from PIL import Image

    network = timm.create_model(model, pretrained=True, num_classes=0).eval()
    preprocess = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    with torch.no_grad():
        batches = (paths[start : start + 32] for start in range(0, len(paths), 32))
        images = (
            torch.stack([preprocess(Image.open(path).convert("RGB")) for path in batch]) for batch in batches
        )
        return torch.cat([network(batch) for batch in images]).numpy()


def main(features_path: str, labels_path: str, *k_values: str) -> None:
    from sklearn.neighbors import BallTree
    from umap import UMAP

    # ctxexp only writes the binary's files and measures its lists, both faster than pyUDLF would.
    from ctxexp import measure, rerank
    from ctxexp.space import Ranking
    from ctxexp.udlf import binary

    def rank_with_ball_tree(points: np.ndarray) -> np.ndarray:
        return BallTree(points).query(points, 1000, return_distance=False).astype(np.int32)

    vectors, labels = np.load(features_path).astype(np.float32), np.load(labels_path)
    scores = {"baseline": measure(rank_with_ball_tree(vectors), labels)["MAP"]}
    lists = rank_with_ball_tree(
        UMAP(random_state=0, n_jobs=1, compatibility_layout=True).fit_transform(vectors)
    )
    scores["umap"] = measure(lists, labels)["MAP"]
    for k in map(int, k_values):
        start = perf_counter()
        for name in ("cprr", "lhrr", "rfe"):
            step = getattr(rerank, name).configure({"k": k}, 1000)
            scores[name] = measure(
                binary.run_binary(binary.find_binary(), step, [Ranking.of(lists)]).lists, labels
            )["MAP"]
        print(json.dumps({"k": k, "seconds": perf_counter() - start, **scores}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Detection of identical vectors. Only the first k copies of a vector can be among k neighbors."""

import torch


def count_earlier_copies(vectors: torch.Tensor, chunk_size: int) -> torch.Tensor:
    """Return, for each row of `vectors` [n, d], the number of identical rows with a lower id.

    A hash collision can only make a count too low. `chunk_size` rows are processed at a time.
    """
    words, device = vectors.view(torch.int32), vectors.device
    generator = torch.Generator().manual_seed(0)
    multipliers = torch.randint(2**62, words.shape[1:], generator=generator, device="cpu").to(device)
    hashes = torch.cat([(chunk * multipliers).sum(1) for chunk in words.split(chunk_size)])
    hashes, order = hashes.sort(stable=True)
    starts_run = torch.ones_like(hashes, dtype=torch.bool)
    for positions in ((hashes[1:] == hashes[:-1]).nonzero()[:, 0] + 1).split(chunk_size):
        starts_run[positions] = (words[order[positions]] != words[order[positions - 1]]).any(1)
    run_starts = starts_run.nonzero()[:, 0][starts_run.cumsum(0) - 1]
    return torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=device) - run_starts)

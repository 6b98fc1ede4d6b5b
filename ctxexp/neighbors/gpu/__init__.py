"""Exact search on a torch device.

1. `bounds` rounds the vectors, and bounds the error of each score that is computed from rounded vectors.
2. A product takes the maximum lower bound in each of several k groups of gallery items. At least k items
   score as high as the k-th highest maximum, so an item whose upper bound is below it is not a neighbor.
3. The remaining items are the candidates. The fused kernels find them with a second product.
4. The candidates are sorted by their float32 distances, which are summed from differences, and then by id.

`searcher` runs these steps with `triton_kernels` or `torch_kernels`. Importing the package does not
import torch.
"""

from ctxexp.neighbors.gpu.index import GpuIndex

__all__ = ["GpuIndex"]

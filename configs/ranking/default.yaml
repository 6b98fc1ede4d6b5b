depth: 1000   # L, the length of the lists; null for full lists
metric: null  # euclidean, cosine, cityblock or braycurtis; by default the descriptor's own, else euclidean
index: auto   # exact, balltree or faiss; auto is exact up to 200,000 items

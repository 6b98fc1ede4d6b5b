name: umap
dimensions: 2
neighbors: 15
min_dist: 0.1
epochs: null  # umap-learn's: 500, or 200 past 10,000 items

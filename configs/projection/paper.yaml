# The first paper's UMAP, as a default that gives way to a method that reads the vectors.
defaults: [umap, _self_]
optional: true

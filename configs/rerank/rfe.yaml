method: ctxexp.rerank.rfe
k: null  # 20, or the paper's K for the dataset
iterations: 2
steepness: 0.1        # of the sigmoid that normalises ranks
edge_share: 0.0       # share of the edges that make the components; 0 chooses it from the data
components: true      # re-rank by the components
by_embeddings: false  # then by the cosine of the embeddings

method: ctxexp.rerank.cprr
k: null  # 20, or the paper's K for the dataset
iterations: 2

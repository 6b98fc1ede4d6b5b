method: ctxexp.rerank.rkgraph
k: null  # 20
iterations: 1
p: 0.95

method: ctxexp.rerank.gnn
k: null  # 26
k2: null  # 7
lam: 0.3

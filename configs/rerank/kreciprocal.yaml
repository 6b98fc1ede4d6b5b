method: ctxexp.rerank.kreciprocal
k: null  # 20
k2: null  # 6
lam: 0.3

method: ctxexp.rerank.cas
k: null  # 5
k2: null  # 20
k3: null  # 25
k4: null  # 6
k5: null  # 25
sigma: 0.3
mu: 0.23
lam: 0.3

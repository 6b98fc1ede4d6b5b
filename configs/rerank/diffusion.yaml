method: ctxexp.rerank.diffusion
k: null  # 50
gamma: 3.0
alpha: 0.99
query_k: null  # 10

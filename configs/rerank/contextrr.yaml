method: ctxexp.rerank.contextrr
k: null  # 7
side: null  # 25
iterations: 5

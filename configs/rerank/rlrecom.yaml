method: ctxexp.rerank.rlrecom
k: null  # 8
strength: 2.0
epsilon: 0.0125

method: ctxexp.rerank.recknngraph
k: null  # 15
epsilon: 0.0125

method: ctxexp.rerank.superglobal
k: null  # 9
top: null  # 400
beta: 0.15

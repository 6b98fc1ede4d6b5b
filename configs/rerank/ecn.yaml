method: ctxexp.rerank.ecn
k: null  # 25
t: null  # 3
m: null  # 8

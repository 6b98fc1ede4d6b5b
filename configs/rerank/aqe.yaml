method: ctxexp.rerank.aqe
k: null  # 50
alpha: 3.0
dba: null  # 0, which leaves the gallery as it is

method: ctxexp.rerank.rdpac
k: null  # 15
iterations: null  # as many as k
p: 0.6
pl: 0.99
multiplier: 2

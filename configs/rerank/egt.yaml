method: ctxexp.rerank.egt
k: null          # 250
threshold: 0.42  # the paper's, for its landmark features

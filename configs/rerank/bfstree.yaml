method: ctxexp.rerank.bfstree
k: null  # 20

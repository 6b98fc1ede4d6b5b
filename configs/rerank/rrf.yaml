method: ctxexp.rerank.rrf
k: 60

method: ctxexp.rerank.none

method: ctxexp.rerank.borda

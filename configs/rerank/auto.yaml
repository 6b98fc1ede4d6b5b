method: ctxexp.rerank.auto
joint: false  # true ranks separate queries together with the gallery

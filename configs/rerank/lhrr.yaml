method: ctxexp.rerank.lhrr
k: null  # 18, or the paper's K for the dataset
iterations: 2
outsiders: udlf  # or rescored: unlisted items compete on the full score, which ranks better on short lists

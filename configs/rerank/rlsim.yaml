method: ctxexp.rerank.rlsim
k: null  # 15
candidates: 700  # or all that a list holds
iterations: 3
measure: intersection  # rbo, jaccard, jaccard_k, kendall_tau, kendall_tau_w, spearman, goodman

method: ctxexp.rerank.corgraph
k: null  # 25
threshold_start: 0.35
threshold_end: 1.0
threshold_step: 0.005
correlation: pearson  # or rbo
fusion: auto  # or nearest, or udlf, which depends on the item order; see docs/udlf.md

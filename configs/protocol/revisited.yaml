name: revisited
precision: null  # ranks for mP@k; the dataset's own, else [1,5,10]
ndcg: null       # ranks for nDCG@k; [10]
ap: trapezoid    # or plain, as in trec_eval
tail: null       # whether the plain order follows the lists in MAP and MRR; true up to 10^10 pairs

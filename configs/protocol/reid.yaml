name: reid
cmc: null        # ranks for CMC@k; [1,5,10]
precision: null  # ranks for P@k; the dataset's own, else [10]
recall: null     # ranks for Recall@k, the share of the matches found; the dataset's own, else none
ndcg: null       # ranks for nDCG@k; [10]
ap: plain        # or trapezoid
junk: null       # a label whose items are ignored; -1 if there are cameras
tail: null       # whether the plain order follows the lists in MAP and MRR; true up to 10^10 pairs

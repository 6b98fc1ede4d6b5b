# udlf with one set. With separate queries: revisited if there are judgements, else reid.
# Each key goes to the protocol that is chosen, and null is that protocol's default.
name: auto
precision: null  # ranks for P@k, such as [1,5]
recall: null     # ranks for Recall@k (udlf, reid)
ndcg: null       # ranks for nDCG@k
cmc: null        # ranks for CMC@k (reid)
ap: null         # plain or trapezoid (reid, revisited)
junk: null       # a label whose items are ignored (reid)
tail: null       # whether the plain order follows the lists in MAP and MRR; true up to 10^10 pairs

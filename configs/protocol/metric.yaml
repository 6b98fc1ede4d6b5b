name: metric
recall: null     # ranks for Recall@k, the share of queries with a match in the top k; [1,2,4,8]
precision: null  # ranks for P@k; the dataset's own, else none
ndcg: null       # ranks for nDCG@k; [10]

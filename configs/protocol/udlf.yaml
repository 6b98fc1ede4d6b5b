name: udlf
precision: null  # ranks for P@k; the dataset's own, else [10,20,30,50,80]
recall: null     # ranks for Recall@k; the dataset's own, else [40]
ndcg: null       # ranks for nDCG@k; [10]

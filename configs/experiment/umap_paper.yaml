# @package _global_
# Tables I to III: UMAP, then each re-ranker with the paper's K.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset: flowers,corel5k,dogs
      feature: resnet152,swintf,dinov2
      rerank: cprr,lhrr,rfe
      seed: 0,1,2

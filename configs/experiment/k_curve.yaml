# @package _global_
# MAP against K after UMAP.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset: flowers
      feature: resnet152
      rerank: cprr,lhrr,rfe
      rerank.k: range(20,161,20)
      seed: 0,1,2

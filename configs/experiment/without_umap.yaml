# @package _global_
# The rows that the paper leaves out: each re-ranker on the features' own lists.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset: flowers,corel5k,dogs
      feature: resnet152,swintf,dinov2
      projection: none
      rerank: cprr,lhrr,rfe

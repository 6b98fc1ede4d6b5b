# @package _global_
# Contextual Re-Ranking on MPEG-7.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset: mpeg7
      feature: ss,bas,idsc

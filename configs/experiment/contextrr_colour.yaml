# @package _global_
# Contextual Re-Ranking on Soccer.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset: soccer
      feature: gch,acc,bic

# @package _global_
# Contextual Re-Ranking on Brodatz. LBP is in contextrr_lbp.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset: brodatz
      feature: ccom,las

# @package _global_
# Contextual Re-Ranking on Brodatz with LBP, in the faulty form that gives the published figure.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset: brodatz
      feature: lbp
      feature.form: published

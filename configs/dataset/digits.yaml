# @package _global_
# Alpaydin and Kaynak's handwritten digits, inside scikit-learn: 1,797 in 10 classes.
defaults:
  - override /feature: pixels
  - override /projection: paper
  - override /rerank: rfe
dataset:
  name: digits
presets:
  cprr: &paper {k: 180}
  lhrr: *paper
  rfe: *paper
  protocol: {precision: [10, 20, 50, 100, 180], recall: [90]}
  pixels: {size: 8}

# @package _global_
# Corel5k (Liu and Yang, 2013): 5,000 images in 50 classes. It has no official address.
defaults:
  - override /feature: dinov2
  - override /projection: paper
  - override /rerank: rfe
dataset:
  name: corel5k
  url: null
  checksum: null
presets:
  cprr: &paper {k: 100}
  lhrr: *paper
  rfe: *paper
  protocol: {precision: [10, 20, 30, 50, 100], recall: [50]}

# @package _global_
# MPEG-7 CE-1 part B (Latecki, Lakämper and Eckhardt, 2000): 1,400 shapes in 70 classes.
# Recall@40 is its bull's-eye score.
defaults:
  - override /feature: idsc
  - override /projection: none
  - override /rerank: contextrr
dataset:
  name: mpeg7
  url: https://dabi.temple.edu/external/shape/MPEG7/MPEG7dataset.zip
  checksum: null
ranking:
  depth: null
presets:
  protocol: {precision: [10, 20], recall: [40]}

# @package _global_
# Brodatz's textures (1966), as scanned by Randen: 111 textures, each cut into 16 tiles.
defaults:
  - override /feature: las
  - override /projection: none
  - override /rerank: contextrr
dataset:
  name: brodatz
  url: http://www.ux.uis.no/~tranden/brodatz/D{}.gif
  checksum: null
ranking:
  depth: null
presets:
  protocol: {precision: [10, 16], recall: [16]}

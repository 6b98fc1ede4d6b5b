# @package _global_
# Soccer (van de Weijer and Schmid, 2006): 280 images of 7 teams. It is fetched by hand.
defaults:
  - override /feature: bic
  - override /projection: none
  - override /rerank: contextrr
dataset:
  name: soccer
  url: null
  checksum: null
ranking:
  depth: null
presets:
  protocol: {precision: [10, 20, 40], recall: [40]}

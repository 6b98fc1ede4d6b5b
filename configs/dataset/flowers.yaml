# @package _global_
# Oxford Flowers (Nilsback and Zisserman, 2006): 1,360 images in 17 classes.
defaults:
  - override /feature: dinov2
  - override /projection: paper
  - override /rerank: rfe
dataset:
  name: flowers
  url: https://www.robots.ox.ac.uk/~vgg/data/flowers/17/17flowers.tgz
  checksum: md5:b59a65d8d1a99cd66944d474e1289eab
presets:
  cprr: &paper {k: 80}
  lhrr: *paper
  rfe: *paper
  protocol: {precision: [10, 20, 30, 50, 80], recall: [40]}

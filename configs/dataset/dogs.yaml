# @package _global_
# Stanford Dogs (Khosla, Jayadevaprakash, Yao and Fei-Fei, 2011): 20,580 images in 120 classes.
defaults:
  - override /feature: dinov2
  - override /projection: paper
  - override /rerank: rfe
dataset:
  name: dogs
  url: http://vision.stanford.edu/aditya86/ImageNetDogs/images.tar
  checksum: sha256:a443fc2f9a851aa1a7b8e4fa4af94b8459fce2c9f5a2f4dd4669cf9673a4ec58
presets:
  cprr: &paper {k: 120}
  lhrr: *paper
  rfe: *paper
  protocol: {precision: [10, 20, 30, 50, 120], recall: [60]}

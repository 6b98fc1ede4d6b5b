# A smaller relative of resnet152.
defaults: [timm, _self_]
model: resnet50.a1_in1k

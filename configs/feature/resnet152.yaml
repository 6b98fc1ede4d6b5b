# The paper's Resnet152: 2,048 pooled values.
defaults: [timm, _self_]
model: resnet152.tv_in1k

# The paper's DinoV2: ViT-B/14, class token, resized to 256 and cropped to 224.
defaults: [timm, _self_]
model: vit_base_patch14_dinov2.lvd142m
size: 224
crop: 0.875

# A smaller relative of swintf.
defaults: [timm, _self_]
model: swin_tiny_patch4_window7_224.ms_in1k

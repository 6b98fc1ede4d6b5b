# The paper's SwinTF: Swin-B, 1,024 values.
defaults: [timm, _self_]
model: swin_base_patch4_window7_224.ms_in22k_ft_in1k

kind: timm
model: null       # any timm name, such as resnet50.a1_in1k
checkpoint: null  # a local file of weights for that architecture
size: null        # side of the input; the weights' own by default
crop: null        # share of the resized image that is kept; the weights' own by default
precision: auto   # bfloat16 where the hardware has it; or float32, bfloat16, float16
batch_size: null  # 8 for each CPU thread, 128 on a GPU

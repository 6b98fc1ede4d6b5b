kind: hub
repo: null   # owner/name on GitHub, or a directory with hubconf.py; its code is run
model: null  # the entry point
size: 224
crop: 0.875
precision: auto
batch_size: null

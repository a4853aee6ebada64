# Sized for two cores, where this backbone trains twice as fast as ResNet-18.
augment:
  folds: 3
model:
  init_args:
    backbone: mobilenetv3_large_100.ra_in1k
    image_size: 128
trainer:
  max_epochs: 8

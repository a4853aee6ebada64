# Sized for two cores. fgc_net.yaml is this size already; over paper/fgc_net.yaml it shrinks the paper's network.
model:
  init_args:
    image_size: 128
    width: 8
trainer:
  max_epochs: 7

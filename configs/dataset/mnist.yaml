# @package _global_
# MNIST: 28x28 handwritten digits, downloaded on first use.
defaults:
  - /model: mnist_cnn
  - _self_
dataset:
  name: mnist
  _target_: hcore_init.data.vision.mnist
  mean: 0.1307  # of pixels from 0 to 1
  std: 0.3081
batch_size: 512

# @package _global_
# CIFAR-100: 32x32 color images in 100 classes, downloaded on first use.
defaults:
  - /model: cifar_cnn
  - _self_
dataset:
  name: cifar100
  _target_: hcore_init.data.vision.cifar100
  mean: 0.5  # of pixels from 0 to 1
  std: 0.5
batch_size: 64

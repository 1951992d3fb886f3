# @package _global_
# Your own arrays of images or features, in the .npz file dataset.path.
defaults:
  - /model: auto
  - _self_
dataset:
  name: npz
  _target_: hcore_init.data.npz.npz
  path: null  # a file with x_train, y_train, x_test and y_test, and optionally x_val and y_val
  layout: null  # channels_first or channels_last; null infers it from the shape
  channels: null  # 1 or 3 converts between grayscale and RGB
  split_seed: 0  # fixes the stored order, and so what validation= holds out
batch_size: 64

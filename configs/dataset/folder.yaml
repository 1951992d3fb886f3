# @package _global_
# Your own images, in train/CLASS/ and test/CLASS/ under dataset.path.
defaults:
  - /model: auto
  - _self_
dataset:
  name: folder
  _target_: hcore_init.data.folder.folder
  path: null  # a directory with train/CLASS/ and test/CLASS/
  image_size: null  # 64, or [height, width]; null takes the training images' median
  max_side: 224  # the upper bound on that median
  channels: null  # 1 or 3; null takes 1 if every training image is grayscale
  split_seed: 0  # fixes the stored order, and so what validation= holds out
batch_size: 64

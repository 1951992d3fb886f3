# @package _global_
# 40 epochs, a cosine schedule and a validation split, with crop_flip.
defaults:
  - override /schedule: cosine
  - override /augmentation: crop_flip

epochs: 40
validation: 0.1  # 5,000 of CIFAR's 50,000 training images

# @package _global_
# As standard, with 40% of the training labels resampled and no augmentation.
defaults:
  - override /schedule: cosine

epochs: 40
validation: 0.1  # 5,000 of CIFAR's 50,000 training images
label_noise: 0.4

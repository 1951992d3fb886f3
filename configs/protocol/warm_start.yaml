# @package _global_
# As standard, with a tenth of the data for 10 epochs and no augmentation.
defaults:
  - override /schedule: cosine

epochs: 40
validation: 0.1  # 5,000 of CIFAR's 50,000 training images
warm_start:
  fraction: 0.1
  epochs: 10
pretrain_epochs: ${warm_start.epochs}  # re-initialize at the end of the warm start

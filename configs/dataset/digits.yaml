# @package _global_
# scikit-learn's 8x8 handwritten digits, which need no download.
defaults:
  - /model: digits_cnn
  - _self_
dataset:
  name: digits
  _target_: hcore_init.data.digits.digits
  mean: 0.3  # of pixels from 0 to 1
  std: 0.38
  test_size: 500  # of 1,797
  split_seed: 0
batch_size: 16

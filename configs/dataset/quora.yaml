# @package _global_
# Quora Question Pairs with GloVe vectors, from files that you download.
defaults:
  - /model: siamese_lstm
  - _self_
dataset:
  name: quora
  _target_: hcore_init.data.quora.quora
  path: null  # the question pairs; null looks in data_dir
  vectors: null  # a GloVe text file; null looks in data_dir
  train_size: 40000
  validation_size: 10000
  test_size: 10000
  split_seed: 0
  max_tokens: 32  # a longer question is truncated
batch_size: 64

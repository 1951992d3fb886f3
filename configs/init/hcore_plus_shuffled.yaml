# @package _global_
# The permutation control of hcore_plus.
init:
  name: hcore_plus_shuffled
  pretrained: true
  _target_: hcore_init.core_shrink_
  low: 0.95
  high: 0.91
  shuffle: true
  noise: 0.03
layers: all_but_last
repeat_every: 1

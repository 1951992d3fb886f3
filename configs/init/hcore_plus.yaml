# @package _global_
# The best setting that uses the cores in experiment=recipe_search.
init:
  name: hcore_plus
  pretrained: true
  _target_: hcore_init.core_shrink_
  low: 0.95  # the factor of the neuron with the lowest core number
  high: 0.91  # the factor of the neuron with the highest core number
  shuffle: false
  noise: 0.03
layers: all_but_last
repeat_every: 1

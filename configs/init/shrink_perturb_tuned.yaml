# @package _global_
# The best setting of shrink_perturb in experiment=recipe_search.
init:
  name: shrink_perturb_tuned
  pretrained: true
  _target_: hcore_init.shrink_perturb_
  shrink: 0.93
  noise: 0.03
layers: all_but_last
repeat_every: 1

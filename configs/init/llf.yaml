# @package _global_
# Later-layer forgetting (Zhou et al., 2022): Kaiming normal for the later layers, every repeat_every epochs.
init:
  name: llf
  pretrained: true
  _target_: hcore_init.init.llf.reset_later_layers_
  first_layer: null  # a module name, or an index such as -2 for the last two layers; null is the later half
repeat_every: 10

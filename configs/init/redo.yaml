# @package _global_
# ReDo (Sokar et al., 2023): dormant units get new incoming weights, and outgoing weights of zero.
init:
  name: redo
  pretrained: true
  _target_: hcore_init.redo_
  example_size: 64  # the units are scored on this many training samples
  threshold: 0.1  # the paper's tau; it also uses 0.025
repeat_every: 1

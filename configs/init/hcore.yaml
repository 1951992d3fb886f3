# Hcore-Init. docs/method.md explains the choices.
name: hcore
pretrained: true
_target_: hcore_init.hcore_normal_
noise: 1.0  # a multiple of Kaiming's standard deviation
conv_rule: split  # or literal
cores: real  # or ceiling

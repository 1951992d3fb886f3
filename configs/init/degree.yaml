# Control: Hcore-Init with weighted degrees in place of the core numbers. Tests the effect of peeling.
name: degree
pretrained: true
_target_: hcore_init.init.controls.control_normal_
control: degree
noise: 1.0

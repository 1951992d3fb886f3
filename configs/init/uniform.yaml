# Control: Hcore-Init with every core number set to the mean. Tests whether the signs are sufficient.
name: uniform
pretrained: true
_target_: hcore_init.init.controls.control_normal_
control: uniform
noise: 1.0

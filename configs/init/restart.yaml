# Control: Hcore-Init with M = 0. Tests whether a zero-mean re-initialization performs equally well.
name: restart
pretrained: true
_target_: hcore_init.init.controls.control_normal_
control: restart
noise: 1.0

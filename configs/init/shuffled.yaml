# Control: Hcore-Init with the core numbers permuted. Tests the effect of their ranking.
name: shuffled
pretrained: true
_target_: hcore_init.init.controls.control_normal_
control: shuffled
noise: 1.0

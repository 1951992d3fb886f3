# Kaiming normal: the paper's baseline, and the default base_init.
name: kaiming
pretrained: false
_target_: hcore_init.init.kaiming.kaiming_normal_

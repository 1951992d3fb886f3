# Kaiming normal with a smaller standard deviation.
name: small
pretrained: false
_target_: hcore_init.init.kaiming.kaiming_normal_
noise: 0.3

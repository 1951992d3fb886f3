# Shrink and perturb (Ash and Adams, 2020).
name: shrink_perturb
pretrained: true
_target_: hcore_init.shrink_perturb_
shrink: 0.4  # the factor of each weight and bias
noise: 0.1

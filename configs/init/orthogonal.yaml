# Orthogonal weights (Saxe et al., 2014).
name: orthogonal
pretrained: false
_target_: hcore_init.init.orthogonal.orthogonal_
gain: 1.0  # 1.414 preserves the variance through ReLU

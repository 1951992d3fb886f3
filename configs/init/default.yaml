# The weights from the model's constructor: PyTorch's initialization, or pretrained weights.
name: default
pretrained: false
_target_: hcore_init.init.starts.default_

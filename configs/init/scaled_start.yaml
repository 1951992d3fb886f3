# PyTorch's default with the hidden layers scaled: the control for delta.
name: scaled_start
pretrained: false
_target_: hcore_init.init.starts.scaled_start_
scale: 0.5

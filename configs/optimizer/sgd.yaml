# SGD with momentum, as in the first paper.
_target_: torch.optim.SGD
lr: 0.001
momentum: 0.9
weight_decay: 0.0
nesterov: false

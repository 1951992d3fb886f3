# Adadelta, as in the second paper.
_target_: torch.optim.Adadelta
lr: 1.0
rho: 0.6
eps: 1.0e-6

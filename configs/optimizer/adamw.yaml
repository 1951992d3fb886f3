# Adam with decoupled weight decay.
_target_: torch.optim.AdamW
lr: 0.001
weight_decay: 0.01

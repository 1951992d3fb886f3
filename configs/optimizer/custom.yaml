# Any other: optimizer=custom optimizer._target_=torch.optim.RMSprop
_target_: ???
lr: 0.001

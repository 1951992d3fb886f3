# Multiply the learning rate by gamma every step_size epochs.
_target_: torch.optim.lr_scheduler.StepLR
step_size: 50
gamma: 0.1

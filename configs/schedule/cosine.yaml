# Cosine annealing to eta_min over all epochs.
_target_: torch.optim.lr_scheduler.CosineAnnealingLR
T_max: ${epochs}
eta_min: 0.0

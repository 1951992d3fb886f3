# FIRE (ICLR 2026): each weight matrix becomes approximately orthogonal.
name: fire
pretrained: true
_target_: hcore_init.fire_
iterations: 10  # of the Newton-Schulz iteration
query_key_only: false  # true changes only attention's query and key projections, as the authors do in a ViT

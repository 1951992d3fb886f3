# DASH (Shin et al., 2024): each weight vector is multiplied by max(min_scale, its cosine with the negative gradient).
name: dash
pretrained: true
_target_: hcore_init.dash_
alpha: 0.3  # the weight of the newest chunk in the average of the gradients
min_scale: 0.3  # the paper's lambda
chunk_count: 10  # the training data is divided into this many chunks; null makes each batch a chunk

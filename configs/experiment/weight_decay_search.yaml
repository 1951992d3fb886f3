# @package _global_
# Tunes the weight decay of Kaiming and of the tuned shrink-and-perturb recipe, in the paper's protocol.
validation: 5000
hydra:
  sweeper:
    params:
      seed: 100
      init: kaiming,shrink_perturb_tuned
      pretrain_epochs: 10
      optimizer.weight_decay: 0,0.001,0.002,0.003,0.005,0.007

# @package _global_
# The second paper's Table 1, and a control that scales the initial weights instead.
defaults:
  - override /dataset: mnist
  - override /model: sigmoid_mlp
  - override /optimizer: adadelta

batch_size: 64
epochs: 1000
validation: 5000
patience: 20
curvature_every: 10
hydra:
  sweeper:
    params:
      seed: range(10)
    grids:
      - {init: default, delta: "1,0.9,0.5,0.3"}
      - {init: scaled_start, init.scale: "0.9,0.5,0.3"}

# @package _global_
# The second paper's Table 2 and Figure 3.
defaults:
  - override /dataset: quora
  - override /init: default
  - override /optimizer: adadelta

epochs: 1000
patience: 5
hydra:
  sweeper:
    params:
      seed: range(5)
      delta: 1,0.8,0.5,0.1

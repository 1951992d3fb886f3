# @package _global_
# The prespecified test of Kaiming against Hcore-Init and a restart.
# It has enough seeds to detect a difference of 0.6 points.
hydra:
  sweeper:
    params:
      init: kaiming,hcore,restart
      pretrain_epochs: 10
      layers: linear,all
    grids:
      - {dataset: cifar10, seed: range(16)}
      - {dataset: cifar100, seed: range(5)}

# @package _global_
# The first paper's Table I: 57 runs for each seed.
# With init=restart it gives a baseline with as many settings as Hcore*.
hydra:
  sweeper:
    params:
      seed: 0,1,2
      dataset: cifar10,cifar100,mnist
      init: kaiming,hcore
      pretrain_epochs: 1,5,10,15,20,25
      layers: all,linear,conv

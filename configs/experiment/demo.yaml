# @package _global_
# A small version of Table I, on scikit-learn's digits.
epochs: 40
hydra:
  sweeper:
    params:
      seed: 0,1,2
      dataset: digits
      init: kaiming,hcore
      pretrain_epochs: 1,5,10
      layers: all,linear,conv

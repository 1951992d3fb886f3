# @package _global_
# Hcore-Init, its controls and ablations, and the baselines, at N=10.
hydra:
  sweeper:
    params:
      seed: 0,1,2
      pretrain_epochs: 10
    grids:
      - init: kaiming,hcore,restart,uniform,shuffled,degree,shrink_perturb,xavier,lsuv,default,small
      - {init: hcore, init.conv_rule: literal}
      - {init: hcore, init.cores: ceiling}

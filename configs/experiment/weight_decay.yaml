# @package _global_
# Kaiming and the recipe, each without weight decay and with its best positive one in experiment=weight_decay_search.
validation: 5000
hydra:
  sweeper:
    params:
      pretrain_epochs: 10
    grids:
      - {dataset: cifar10, seed: "range(16,32)", init: kaiming, optimizer.weight_decay: "0,0.005"}
      - {dataset: cifar10, seed: "range(16,32)", init: shrink_perturb_tuned, optimizer.weight_decay: "0,0.001"}
      - {dataset: cifar100, seed: "range(16,22)", init: kaiming, optimizer.weight_decay: "0,0.005"}
      - {dataset: cifar100, seed: "range(16,22)", init: shrink_perturb_tuned, optimizer.weight_decay: "0,0.001"}

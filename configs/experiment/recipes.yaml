# @package _global_
# The best settings of recipe_search and a permutation control, on the main test's seeds.
hydra:
  sweeper:
    params:
      init: kaiming,hcore_plus,hcore_plus_shuffled,shrink_perturb_tuned
      pretrain_epochs: 10
    grids:
      - {dataset: cifar10, seed: range(8)}
      - {dataset: cifar100, seed: range(5)}
      - {dataset: mnist, seed: range(3)}

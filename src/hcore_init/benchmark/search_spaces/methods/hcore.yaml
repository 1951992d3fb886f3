# hcore.yaml and restart.yaml have the same search space, since restart is the control for hcore.
init: hcore
search:
  layers: [linear, conv, all, all_but_last]
  pretrain_epochs: {values: [1, 2, 5, 10, 15, 20, 25], start: 10}

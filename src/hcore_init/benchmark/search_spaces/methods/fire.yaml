init: fire
search:
  pretrain_epochs: {values: [2, 5, 10, 15, 20], start: 10}
  layers: [all, linear, all_but_last]
  repeat_every: {values: [5, 10, 20, null], start: null}

init: llf
search:
  # The later half of the layers, the last two, or the last one. As mappings, all three are adjacent.
  later_layers: [{init.first_layer: null}, {init.first_layer: -2}, {init.first_layer: -1}]
  repeat_every: {values: [2, 5, 10, 20, null], start: 10}
  pretrain_epochs: {values: [2, 5, 10, 15, 20], start: 10}

search:
  optimizer.lr:
    values: [0.000625, 0.00125, 0.0025, 0.005, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32]
    start: [0.01, 0.02, 0.005]
  # Accuracy falls steeply above the best weight decay and slowly below it, so the small values are spaced wider.
  optimizer.weight_decay:
    values: [0, 0.0001, 0.00025, 0.0005, 0.001, 0.0015, 0.002, 0.003, 0.004, 0.006, 0.008, 0.012, 0.016, 0.024]
    start: [0.001, 0.003]
    reference_lr: 0.01

search:
  optimizer.lr:
    values: [0.00003125, 0.0000625, 0.000125, 0.00025, 0.0005, 0.001, 0.002, 0.004, 0.008, 0.016]
    start: [0.001, 0.002, 0.0005]
  # Adam normalizes this L2 penalty with the gradient, so its best value is not tied to the learning rate.
  optimizer.weight_decay:
    values: [0, 0.00003, 0.0001, 0.0003, 0.001, 0.002, 0.003, 0.005, 0.01]
    start: [0.0003, 0.002]

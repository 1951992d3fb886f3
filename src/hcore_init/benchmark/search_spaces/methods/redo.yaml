init: redo
search:
  # The paper's thresholds are 0.025 and 0.1.
  init.threshold: {values: [0.025, 0.1, 0.3, 0.5, 0.7], start: 0.1}
  repeat_every: {values: [1, 2, 5, 10, null], start: 5}

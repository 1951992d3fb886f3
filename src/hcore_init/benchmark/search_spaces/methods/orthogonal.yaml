init: orthogonal
search:
  init.gain: {values: [0.35, 0.5, 0.7, 1.0, 1.414, 2.0, 2.8], start: 1.0}

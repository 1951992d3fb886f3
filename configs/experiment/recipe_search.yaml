# @package _global_
# A search over 30 settings of core_shrink and 30 of shrink_perturb.
# It ranks by validation accuracy, on a seed that no test uses. Each round was chosen from the previous one's results.
validation: 5000
hydra:
  sweeper:
    params:
      seed: 100
      pretrain_epochs: 10
    grids:
      # Round 1: the shrink factor and the period.
      - {init: kaiming}
      - {init: shrink_perturb, repeat_every: 5, init.shrink: "0.55,0.7,0.85"}
      - {init: shrink_perturb, repeat_every: 15, init.shrink: "0.3,0.55"}
      - {init: shrink_perturb, repeat_every: 30, init.shrink: 0.4}
      - {init: shrink_perturb, repeat_every: 10, init.shrink: 0.55, init.noise: 0.3}
      - {init: shrink_perturb, layers: linear, repeat_every: "5,15", init.shrink: 0.3}
      - {init: shrink_perturb, layers: linear, repeat_every: 5, init.shrink: 0.7}
      - {init: core_shrink, repeat_every: 15, init.low: 0.35, init.high: 0.75}
      - {init: core_shrink, repeat_every: 15, init.low: 0.75, init.high: 0.35}
      - {init: core_shrink, repeat_every: 15, init.low: 0.6, init.high: 0.6, init.redraw: 0.1, init.conv_shrink: 0.55}
      - {init: core_shrink, repeat_every: 15, init.low: 0.55, init.high: 0.55, init.blend: 1, init.conv_shrink: 0.55}
      - {init: core_shrink, repeat_every: 15, init.low: 0.6, init.high: 0.6, init.blend: 0.5, init.conv_shrink: 0.55}
      - {init: core_shrink, repeat_every: 15, init.low: 0.8, init.high: 0.5, init.conv_shrink: 0.3}
      - {init: core_shrink, repeat_every: 15, init.low: 0.6, init.high: 0.3, init.conv_shrink: 0.8}
      - {init: core_shrink, repeat_every: 5, init.low: 0.95, init.high: 0.75, init.noise: 0.2}
      - {init: core_shrink, repeat_every: 30, init.low: 0.6, init.high: 0.2, init.blend: 0.5, init.conv_shrink: 0.4}
      - {init: core_shrink, repeat_every: 15, init.low: 0.7, init.high: 0.4, init.noise: 0.3}
      # Round 2: the noise, the period, and each layer's shrink factor.
      - {init: shrink_perturb, repeat_every: 5, init.shrink: 0.85, init.noise: 0.25}
      - {init: shrink_perturb, repeat_every: 5, init.shrink: 0.8, init.noise: 0.2}
      - {init: shrink_perturb, repeat_every: 5, init.shrink: 0.85, init.noise: 0.02}
      - {init: shrink_perturb, repeat_every: 1, init.shrink: 0.965, init.noise: 0.1}
      - {init: shrink_perturb, repeat_every: 1, init.shrink: 0.96, init.noise: 0.03}
      - {init: shrink_perturb, repeat_every: 10, init.shrink: 0.7, init.noise: 0.3}
      - {init: shrink_perturb, repeat_every: 15, init.shrink: 0.6, init.noise: 0.25}
      - {init: shrink_perturb, repeat_every: 25, init.shrink: 0.45, init.noise: 0.25}
      - {init: shrink_perturb, repeat_every: 25, init.shrink: 0.45, init.noise: 0.02}
      - {init: shrink_perturb, repeat_every: 45, init.shrink: 0.3, init.noise: 0.1}
      - {init: core_shrink, repeat_every: 5, init.low: 0.9, init.high: 0.7, init.conv_shrink: 0.95}
      - {init: core_shrink, repeat_every: 5, init.low: 0.85, init.high: 0.65, init.conv_shrink: 1}
      - {init: core_shrink, repeat_every: 5, init.low: 1, init.high: 0.6}
      - {init: core_shrink, repeat_every: 5, init.low: 0.65, init.high: 1}
      - {init: core_shrink, repeat_every: 1, init.low: 0.99, init.high: 0.93, init.noise: 0.03}
      - {init: core_shrink, repeat_every: 1, init.low: 0.92, init.high: 0.98, init.conv_shrink: 0.985, init.noise: 0.03}
      - {init: core_shrink, repeat_every: 5, init.low: 0.85, init.high: 0.65, layers: "[conv,fc1]"}
      - {init: core_shrink, repeat_every: 5, init.low: 0.8, init.high: 0.5, init.conv_shrink: 0.92, layers: "[conv,fc1]"}
      - {init: core_shrink, repeat_every: 5, init.low: 0.9, init.high: 0.7, init.conv_shrink: 0.85, layers: "[conv,fc1,fc2]"}
      - {init: core_shrink, repeat_every: 5, init.low: 0.85, init.high: 0.85, init.redraw: 0.02, init.blend: 0.1, init.conv_shrink: 0.9}
      # Round 3: short periods, and excluding the last layers.
      - {init: shrink_perturb, repeat_every: 1, init.shrink: 0.96, init.noise: 0}
      - {init: shrink_perturb, repeat_every: 1, init.shrink: 0.95, init.noise: 0.03}
      - {init: shrink_perturb, repeat_every: 1, init.shrink: 0.97, init.noise: 0.03}
      - {init: shrink_perturb, repeat_every: 2, init.shrink: 0.92, init.noise: 0.07}
      - {init: shrink_perturb, repeat_every: 1, init.shrink: 0.95, init.noise: 0.03, layers: "[conv,fc1,fc2]"}
      - {init: shrink_perturb, repeat_every: 1, init.shrink: 0.93, init.noise: 0.03, layers: "[conv,fc1,fc2]"}
      - {init: shrink_perturb, repeat_every: 1, init.shrink: 0.93, init.noise: 0.03, layers: "[conv,fc1]"}
      - {init: shrink_perturb, repeat_every: 1, init.shrink: 0.9, init.noise: 0.03, layers: "[conv,fc1]"}
      - {init: shrink_perturb, repeat_every: 15, init.shrink: 0.4, init.noise: 0.1, layers: "[conv,fc1,fc2]"}
      - {init: shrink_perturb, repeat_every: 15, init.shrink: 0.25, init.noise: 0.1, layers: "[conv,fc1]"}
      - {init: core_shrink, repeat_every: 1, init.low: 0.97, init.high: 0.95, init.noise: 0.03}
      - {init: core_shrink, repeat_every: 1, init.low: 0.95, init.high: 0.97, init.noise: 0.03}
      - {init: core_shrink, repeat_every: 1, init.low: 0.98, init.high: 0.96, init.conv_shrink: 0.93, init.noise: 0.03}
      - {init: core_shrink, repeat_every: 2, init.low: 0.95, init.high: 0.89, init.noise: 0.07}
      - {init: core_shrink, repeat_every: 1, init.low: 0.965, init.high: 0.935, init.noise: 0.03, layers: "[conv,fc1,fc2]"}
      - {init: core_shrink, repeat_every: 1, init.low: 0.95, init.high: 0.91, init.noise: 0.03, layers: "[conv,fc1,fc2]"}
      - {init: core_shrink, repeat_every: 1, init.low: 0.95, init.high: 0.91, init.noise: 0.03, layers: "[conv,fc1]"}
      - {init: core_shrink, repeat_every: 1, init.low: 0.93, init.high: 0.87, init.noise: 0.03, layers: "[conv,fc1]"}
      - {init: core_shrink, repeat_every: 15, init.low: 0.55, init.high: 0.25, layers: "[conv,fc1,fc2]"}
      - {init: core_shrink, repeat_every: 15, init.low: 0.35, init.high: 0.15, layers: "[conv,fc1]"}

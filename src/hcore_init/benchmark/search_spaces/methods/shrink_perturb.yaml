init: shrink_perturb
search:
  # The shorter the period, the less each step may shrink, so these two keys are searched together.
  strength:
    - {init.shrink: 0.4, repeat_every: null}
    - {init.shrink: 0.95, repeat_every: 1}
    - {init.shrink: 0.7, repeat_every: null}
    - {init.shrink: 0.7, repeat_every: 5}
    - {init.shrink: 0.2, repeat_every: null}
  layers: [all, all_but_last]
  init.noise: 0.03  # the value that experiment=recipe_search selected

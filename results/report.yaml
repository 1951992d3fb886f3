# The arms of experiment=weight_decay. `epochs` keeps these names out of the benchmark's leaderboards.
rows:
  Kaiming without weight decay: {init: kaiming, epochs: 150, optimizer.weight_decay: 0}
  Kaiming with weight decay: {init: kaiming, epochs: 150, optimizer.weight_decay: 0.005}
  Recipe without weight decay: {init: shrink_perturb_tuned, epochs: 150, optimizer.weight_decay: 0}
  Recipe with weight decay: {init: shrink_perturb_tuned, epochs: 150, optimizer.weight_decay: 0.001}
contrasts:
  - [Kaiming with weight decay, Kaiming without weight decay]
  - [Recipe without weight decay, Kaiming without weight decay]
  - [Recipe without weight decay, Kaiming with weight decay]
  - [Recipe with weight decay, Kaiming with weight decay]
  - [hcore, restart]

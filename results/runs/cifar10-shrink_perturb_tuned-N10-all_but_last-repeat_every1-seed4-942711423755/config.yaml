dataset:
  name: cifar10
  _target_: hcore_init.data.vision.cifar10
  mean: 0.5
  std: 0.5
model:
  name: cifar_cnn
  _target_: hcore_init.models.networks.cnn
  channels:
  - 6
  - 16
  hidden:
  - 120
  - 84
  activation: tanh
  kernel_size: 5
  padding: 0
  dropout: 0.0
init:
  name: shrink_perturb_tuned
  pretrained: true
  _target_: hcore_init.shrink_perturb_
  shrink: 0.93
  noise: 0.03
optimizer:
  _target_: torch.optim.SGD
  lr: 0.001
  momentum: 0.9
  weight_decay: 0.0
  nesterov: false
schedule: null
pretrain_epochs: 10
layers: all_but_last
repeat_every: 1
delta: null
epochs: 150
batch_size: 64
seed: 4
validation: null
patience: null
curvature_every: null
threads: null
tf32: null

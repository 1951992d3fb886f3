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
  name: restart
  pretrained: true
  _target_: hcore_init.init.controls.control_normal_
  control: restart
  noise: 1.0
base_init: null
optimizer:
  _target_: torch.optim.SGD
  lr: 0.02
  momentum: 0.9
  weight_decay: 0.0015
  nesterov: false
schedule:
  _target_: torch.optim.lr_scheduler.CosineAnnealingLR
  T_max: 40
  eta_min: 0.0
augmentation: null
label_noise: 0.4
warm_start: null
pretrain_epochs: 10
layers: linear
repeat_every: null
delta: null
epochs: 40
batch_size: 64
seed: 100
validation: 0.1
patience: null
max_gradient_norm: null
curvature_every: null
diagnostics_every: null
threads: null
tf32: null
precision: null
compile: null

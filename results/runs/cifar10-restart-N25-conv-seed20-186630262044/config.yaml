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
  lr: 0.001
  momentum: 0.9
  weight_decay: 0.0
  nesterov: false
schedule: null
augmentation: null
label_noise: null
warm_start: null
pretrain_epochs: 25
layers: conv
repeat_every: null
delta: null
epochs: 150
batch_size: 64
seed: 20
validation: null
patience: null
max_gradient_norm: null
curvature_every: null
diagnostics_every: null
threads: null
tf32: null
precision: null
compile: null

dataset:
  name: mnist
  _target_: hcore_init.data.vision.mnist
  mean: 0.1307
  std: 0.3081
model:
  name: mnist_cnn
  _target_: hcore_init.models.networks.cnn
  channels:
  - 10
  - 20
  hidden:
  - 50
  activation: relu
  kernel_size: 5
  padding: 0
  dropout: 0.5
init:
  name: hcore
  pretrained: true
  _target_: hcore_init.hcore_normal_
  noise: 1.0
  conv_rule: split
  cores: real
optimizer:
  _target_: torch.optim.SGD
  lr: 0.001
  momentum: 0.9
  weight_decay: 0.0
  nesterov: false
schedule: null
pretrain_epochs: 10
layers: linear
repeat_every: null
delta: null
epochs: 150
batch_size: 512
seed: 2
validation: null
patience: null
curvature_every: null
threads: null
tf32: null

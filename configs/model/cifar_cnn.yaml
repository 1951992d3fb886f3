# The first paper's CIFAR network.
name: cifar_cnn
_target_: hcore_init.models.networks.cnn
channels: [6, 16]
hidden: [120, 84]
activation: tanh
kernel_size: 5
padding: 0
dropout: 0.0

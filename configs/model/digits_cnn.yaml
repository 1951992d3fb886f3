# The CIFAR network, reduced for 8x8 images.
name: digits_cnn
_target_: hcore_init.models.networks.cnn
channels: [6, 16]
hidden: [48, 32]
activation: tanh
kernel_size: 3
padding: 1
dropout: 0.0

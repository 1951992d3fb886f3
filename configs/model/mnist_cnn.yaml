# The first paper's MNIST network.
name: mnist_cnn
_target_: hcore_init.models.networks.cnn
channels: [10, 20]
hidden: [50]
activation: relu
kernel_size: 5
padding: 0
dropout: 0.5

# The second paper's MNIST network.
name: sigmoid_mlp
_target_: hcore_init.models.networks.mlp
hidden: [300, 100]
activation: sigmoid

# A multilayer perceptron on the flattened input.
name: mlp
_target_: hcore_init.models.networks.mlp
hidden: [300, 100]
activation: relu

# Shrink and perturb, with a factor for each neuron from the rank of its core numbers.
name: core_shrink
pretrained: true
_target_: hcore_init.init.core_shrink.core_shrink_
low: 0.1  # the factor of the neuron with the lowest core number
high: 0.7  # the factor of the neuron with the highest core number
redraw: 0.0  # the fraction of neurons, from the lowest core number, that get new Kaiming weights
blend: 0.0  # in linear layers, the fraction of the old weight that is replaced by M, scaled to their norm
conv_shrink: null  # if set, the factor of every convolution weight
shuffle: false  # permute the cores, as a control
noise: 0.1

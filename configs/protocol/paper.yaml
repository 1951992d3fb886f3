# @package _global_
# The first paper's: 150 epochs, a constant learning rate and no validation split.

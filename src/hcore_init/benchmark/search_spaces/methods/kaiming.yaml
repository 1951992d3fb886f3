# The baseline has no options, so its whole budget goes to the learning rate and the weight decay.
init: kaiming

# Your own class or function, named by model._target_.
# hcore-train model=custom model._target_=my_module.MyNet +model.OPTION=VALUE
# It is passed input_shape and num_classes, if it has those parameters.
name: null  # null uses the last part of _target_
_target_: ???

# Your own class, named by augmentation._target_.
name: null  # null is the last part of _target_
_target_: ???

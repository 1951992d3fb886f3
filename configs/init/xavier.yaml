# Glorot and Bengio (2010).
name: xavier
pretrained: false
_target_: hcore_init.init.starts.xavier_normal_

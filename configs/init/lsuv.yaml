# Layer-sequential unit variance, Mishkin and Matas (2016).
name: lsuv
pretrained: false
_target_: hcore_init.init.starts.lsuv_

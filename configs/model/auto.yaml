# A small CNN for images of any size, or an MLP for a table of features.
name: auto
_target_: hcore_init.models.networks.auto

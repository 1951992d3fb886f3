# ResNet-20 (He et al., 2016), with 1x1 projection shortcuts.
name: cifar_resnet20
_target_: hcore_init.models.resnet.build_cifar_resnet
channels: [16, 32, 64]
blocks_per_stage: 3

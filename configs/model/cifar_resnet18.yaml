# ResNet-18 for small images: a 3x3 stem of stride 1, and no pooling after it.
name: cifar_resnet18
_target_: hcore_init.models.resnet.build_cifar_resnet
channels: [64, 128, 256, 512]
blocks_per_stage: 2

# torchvision's ResNet-18, for images of about 224x224. cifar_resnet18 suits small images.
name: resnet18
_target_: torchvision.models.resnet18

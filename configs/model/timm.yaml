# Any model of the timm package, named by model.architecture.
# A small ViT: model=timm model.architecture=vit_tiny_patch16_224 +model.patch_size=4 +model.depth=6
name: ${.architecture}
_target_: hcore_init.models.timm_models.build_timm_model
architecture: ???  # a name from timm.list_models()
pretrained: false  # true downloads its weights

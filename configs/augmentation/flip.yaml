# Mirror half of the images.
name: flip
_target_: hcore_init.data.augmentation.CropFlip
padding: 0

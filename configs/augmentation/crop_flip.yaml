# Reflect-pad, crop at random, and mirror half of the images.
name: crop_flip
_target_: hcore_init.data.augmentation.CropFlip
padding: 4

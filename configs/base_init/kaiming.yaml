# This file only makes base_init a config group. train.yaml loads base_init=NAME from init/NAME.yaml.

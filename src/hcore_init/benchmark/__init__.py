"""`make benchmark`: tune every method with an equal budget, then confirm each choice on fresh seeds."""

DEFAULT_PROTOCOLS = ("standard", "noisy_labels", "warm_start")

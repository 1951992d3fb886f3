# The reference for a warm start: what a new model reaches in the remaining epochs.
init: full_reset
protocols: [warm_start]

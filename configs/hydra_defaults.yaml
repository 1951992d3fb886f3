# Hydra's own settings. They are not in train.yaml, whose choices would take precedence over an experiment's.
defaults:
  - _self_
  - override /hydra/sweeper: cohorts
  - override /hydra/launcher: joblib
  - override /hydra/help: hcore
  - override /hydra/job_logging: none
  - override /hydra/hydra_logging: none

hydra:
  mode: MULTIRUN  # a single run is a sweep of one, so -m is optional
  output_subdir: null
  sweep:
    dir: ${runs_dir}/.launcher
    subdir: .
  callbacks:
    planning:
      _target_: hcore_init.sweep.other_sweepers.PlanningCallback

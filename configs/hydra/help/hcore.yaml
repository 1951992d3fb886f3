app_name: hcore-train
header: "hcore-train: train one run or a sweep. The same command resumes it."
footer: "hcore-report RUNS_DIR builds the tables and figures. --hydra-help lists Hydra's own flags."
template: |
  ${hydra.help.header}

    hcore-train dataset=cifar10 init=hcore pretrain_epochs=10 layers=all seed=0
    hcore-train -m protocol=standard init=kaiming,hcore optimizer.lr=0.01,0.03 seed=0,1
    hcore-train -m experiment=table1 dry_run=true
    hcore-train -m experiment=table1 hydra/launcher=slurm

  == Choices (group=option) ==
  ${hcore_choices:}

  == Keys (key=value) ==
  $CONFIG
  ${hydra.help.footer}

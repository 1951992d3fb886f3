# Any torch scheduler, named by schedule._target_ and stepped once an epoch.
_target_: ???

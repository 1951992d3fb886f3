"""The contents of each table. `hcore_init.analysis.render.table` formats them."""

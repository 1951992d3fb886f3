"""From stored runs to a report.

`run_collection` reads the runs, and `grouping` sorts them into the types of `settings`. `scoring` and `intervals`
compute numbers. `tables` and `figures` declare what is shown, `report` arranges it in sections, and `render` writes
the files.
"""

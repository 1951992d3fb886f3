"""File formats of tables, figures and the report page."""

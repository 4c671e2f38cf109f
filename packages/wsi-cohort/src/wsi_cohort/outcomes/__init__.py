"""Clinical tables: their layouts, their event codings, and one row for each patient."""

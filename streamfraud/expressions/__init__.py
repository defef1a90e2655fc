"""SQL scalar expressions over columns, for derived fields and rules."""

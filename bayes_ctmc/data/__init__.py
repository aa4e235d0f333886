"""Count tables and visit records, reduced to one table of intervals."""

"""The credit cycle, and expected credit losses."""

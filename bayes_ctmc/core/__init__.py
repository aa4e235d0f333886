"""Definitions that every layer uses: dimensions, units, errors, seeds, threads and file output."""

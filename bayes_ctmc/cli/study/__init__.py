"""Study files: TOML tables whose keys are the arguments of the library's own functions."""

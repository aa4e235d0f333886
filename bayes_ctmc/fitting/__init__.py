"""The public fitting functions, which run inference and then warn of what diagnostics find."""

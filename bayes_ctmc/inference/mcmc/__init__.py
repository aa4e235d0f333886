"""NUTS within each mode, and bridge sampling between them."""

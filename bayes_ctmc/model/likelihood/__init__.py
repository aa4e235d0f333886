"""The likelihood of a panel, as a sum of terms that the kernel evaluates."""

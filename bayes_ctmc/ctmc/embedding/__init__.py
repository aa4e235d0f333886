"""The embedding problem: generators of a transition matrix."""

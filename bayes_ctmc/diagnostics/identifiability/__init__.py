"""What the data determine: bounds, combinations, prior sensitivity and verdicts."""

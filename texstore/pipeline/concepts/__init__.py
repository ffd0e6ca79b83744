"""Train, classify, evaluate and show."""

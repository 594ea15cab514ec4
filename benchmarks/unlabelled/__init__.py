"""The mode decision on simulated streams with no labels."""

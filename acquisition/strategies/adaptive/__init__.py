"""Bayesian experimental design on the Gaussian posterior."""

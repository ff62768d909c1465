"""The empirical Bayes Gaussian posterior."""

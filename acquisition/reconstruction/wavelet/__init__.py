"""A recurrent network and a diagonal Gaussian posterior over wavelet coefficients."""

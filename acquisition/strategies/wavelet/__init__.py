"""Selection of wavelet coefficients by the network's predicted errors, and the masks that measure them."""

"""Training of the wavelet networks. It needs PyTorch."""

"""The acquisition loop, and the calibration applied around its strategy."""

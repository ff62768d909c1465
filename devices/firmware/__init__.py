"""Runs unchanged under MicroPython, so it imports only MicroPython's modules and its own."""

"""Mask selectors, and the strategies that pair them with reconstructors."""

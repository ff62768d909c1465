"""Atomic writes, the array container, and image files."""

"""Estimators of the scene from masks and readings."""

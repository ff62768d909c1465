"""Transforms and linear algebra that know nothing of benches."""

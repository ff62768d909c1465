"""Detects and corrects outliers and changing light, around any strategy and in imported data."""

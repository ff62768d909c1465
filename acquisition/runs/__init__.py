"""A run: its settings, exposures, file, result and export formats."""

"""The strategy of a video."""

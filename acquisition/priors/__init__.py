"""Statistical models of scenes."""

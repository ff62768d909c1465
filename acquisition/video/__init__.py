"""Video: a stream of frames, each estimated from its own exposures and from earlier frames."""

"""Training of the video estimator's networks."""

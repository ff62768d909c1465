"""The estimator of a video: a Kalman filter over a Haar pyramid, with motion compensation."""

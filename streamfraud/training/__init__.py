"""From a window of mature rows and a seed to a model: race, fit, calibrate, threshold, gate."""

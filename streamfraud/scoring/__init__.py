"""All that decides: the model, its calibration and its thresholds."""

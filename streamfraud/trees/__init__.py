"""Hellinger distance decision trees: binning, growing, bagging and the flat forest."""

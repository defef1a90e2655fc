"""The trees, the strategies and the race, for scikit-learn and river."""

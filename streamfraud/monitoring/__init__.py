"""Quality on mature rows, and drift in features, scores and errors."""

"""Record formats, to columns and back."""

"""From records as the user wrote them to validated batches."""

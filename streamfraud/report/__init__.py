"""From settled decisions to a summary, and from a summary to report.html."""

"""From pooled totals to estimates, tests and descriptive tables."""

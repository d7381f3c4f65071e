"""Exact sums, the slots that carry them, and linear algebra on their totals."""

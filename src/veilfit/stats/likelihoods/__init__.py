"""A site's part in a fit: its likelihood and derivatives at the point that a round asks for."""

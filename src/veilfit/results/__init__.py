"""Fits as users hold them. They compute, and leave all formatting to `veilfit.views`."""

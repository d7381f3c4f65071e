"""The pooled statistics, one to a file. `veilfit.schedule` registers them."""

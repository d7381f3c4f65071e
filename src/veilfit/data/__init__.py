"""Reads files and frames as people have them into the columns that a study defines."""

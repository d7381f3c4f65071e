"""The steps of whoever asks for a fit."""

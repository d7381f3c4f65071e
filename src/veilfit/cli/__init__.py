"""Parse, call the API, print, exit."""

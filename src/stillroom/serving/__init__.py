"""`serve`: a classifier over HTTP."""

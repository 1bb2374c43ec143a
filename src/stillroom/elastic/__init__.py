"""Spectral state-space models that run with any number of their channels (arXiv 2601.22488)."""

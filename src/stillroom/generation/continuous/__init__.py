"""Continuous diffusion over token embeddings, after PLAID (arXiv 2305.18619)."""

"""Text that obeys a constraint, from left-to-right, masked and continuous diffusion models."""

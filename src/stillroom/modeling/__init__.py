"""What the torch code shares: devices, loading, scoring continuations and the training loop."""

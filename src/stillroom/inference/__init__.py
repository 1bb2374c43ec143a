"""The model folder and everything that runs it. Nothing here imports torch."""

"""Token-balanced continual pretraining, and the probes that show what it cost."""

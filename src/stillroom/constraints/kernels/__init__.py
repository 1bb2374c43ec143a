"""The back ends of `log_prob`."""

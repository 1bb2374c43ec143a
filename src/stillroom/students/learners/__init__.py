"""One model's side of a run: its tokens, its control, and its training."""

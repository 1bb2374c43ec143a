"""Each method's claim, tested with controls. `python -m studies --help` runs them."""

"""The sources of `Opinions`, a module for each. `protocol.py` says what a teacher must do."""

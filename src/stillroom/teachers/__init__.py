"""Sources of `Opinions`, a module each."""

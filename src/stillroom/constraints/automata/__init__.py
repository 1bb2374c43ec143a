"""Finite automata over ranges of symbols, which may be code points or bytes."""

"""JSON Schema, read into sets of values and written out as an automaton."""

"""Regular expressions and JSON Schemas as automata over a tokenizer's tokens."""

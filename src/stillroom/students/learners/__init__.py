"""A learner is one model in a run: it builds a student, trains it, and exports its stages."""

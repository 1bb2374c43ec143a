"""The models that learn from a teacher, with their losses."""

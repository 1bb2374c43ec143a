"""Reading and writing tables. Nothing is imported here, so that `options` loads without polars."""

"""The part of the inheritance study on the mixed teacher. It uses no labels to teach, and runs by itself."""

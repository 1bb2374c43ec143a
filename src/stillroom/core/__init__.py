"""Tables, labels, files, errors, progress and statistics. Nothing here imports torch."""

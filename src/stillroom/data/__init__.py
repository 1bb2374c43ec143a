"""What a run learns from: rows, the task, opinions and targets, the split into roles, and sheets to label."""

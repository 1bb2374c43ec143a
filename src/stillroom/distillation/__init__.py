"""The main job: from a table and a teacher to a run folder. Start at `pipeline.distill`."""

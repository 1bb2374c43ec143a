"""The labelling loop of a run folder: its held-out rows, their answers, and the tests of the frozen model."""

"""Calibration, novelty, bounds, certificates and the ledger. Arrays go in and figures come out: no model, no file."""

"""Diagnostics before a run, on a checkpoint and after a run, with their plots."""

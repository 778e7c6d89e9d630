"""Keeping the frames that are worth labelling, for `data collect` and for `run --collect`."""

"""Darknet's cfg and weights formats."""

"""Predicts what the dynamic loader would load, by reading files only."""

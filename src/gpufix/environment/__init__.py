"""Finds an environment and reads what is installed in it, running none of its code."""

"""Finds the smallest change that makes an installed stack fit. The solver does the search."""

"""Decides the GPU stack: the search, its preferences, and the smallest change."""

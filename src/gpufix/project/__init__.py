"""Reads the dependency files of a project."""

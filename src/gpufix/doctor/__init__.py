"""Finds what is wrong with an environment, a program or a dependency file."""

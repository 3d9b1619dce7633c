"""Locks the rest of a project around its stack. `whole` joins the conda side and the pip side."""

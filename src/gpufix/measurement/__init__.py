"""Turns wheels, conda metadata and cited tables into the builds of the knowledge base."""

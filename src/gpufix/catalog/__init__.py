"""Loads the data under `knowledge/` into typed records, and looks up builds."""

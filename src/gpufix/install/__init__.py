"""Carries out a plan: fetches, builds and stages packages, then moves them in."""

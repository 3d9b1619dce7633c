"""The pins of a project on ordinary packages, and the search for the fewest to move."""

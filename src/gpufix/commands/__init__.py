"""The jobs behind the commands, each joining the parts in the order that data flows."""

"""The faults that show in an inventory, beyond what the judgement finds."""

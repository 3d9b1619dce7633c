"""The checks of an inventory. Each module finds one kind of fault."""

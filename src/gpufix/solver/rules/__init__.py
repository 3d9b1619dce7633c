"""The rules of the solver. Each looks at an attempt and yields the constraints to add next.

Each module ends with its `RULES`, in the order in which they are asked, and may use those of the
modules before it in a trial: `sources`, `releases`, `pins`, `dependents`, `stack`.
"""

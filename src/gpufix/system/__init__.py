"""Files, processes, redaction, text helpers, and all calls that only some systems have."""

"""The messages that users already have. Each format parses a record into rows, and one reader maps the rows."""

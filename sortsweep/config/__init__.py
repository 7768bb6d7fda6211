"""The schema, ranges and schedules; YAML in and out. Imports no torch."""

"""Stored windows and their keys. Imports no torch."""

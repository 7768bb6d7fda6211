"""Helpers that know nothing about curricula: files, folders, formatting and the state of the process."""

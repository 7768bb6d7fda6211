"""Plots, the HTML page and CSV."""

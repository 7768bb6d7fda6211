"""A sweep's results for people to read: its summary, plots, HTML report and CSV."""

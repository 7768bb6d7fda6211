"""The command line: it parses arguments, calls `sortsweep.api`, and shows progress and results."""

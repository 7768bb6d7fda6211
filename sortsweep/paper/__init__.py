"""The experiments of "Learning to Sort in Continuous Spaces", and the numbers and figures that they give."""

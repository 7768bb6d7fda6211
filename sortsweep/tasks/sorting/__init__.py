"""The paper's task of sorting vectors along a hidden direction, with its metrics, maps and published results."""

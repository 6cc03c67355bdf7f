"""The driver behind tools/bench. docs/performance.md gives the method."""

"""The ways to run the engine. They own the input, the output and the clock."""

"""The engine that joins streams to the model, and the programs that run it."""

"""Speed and memory, beside Chronos-Bolt-tiny and the paper's settings."""

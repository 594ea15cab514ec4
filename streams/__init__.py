"""Records, their formats and transports, and the frames that they fill. Nothing here needs torch."""

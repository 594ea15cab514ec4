"""MS-GODE and the statistics around it. Nothing here does I/O."""

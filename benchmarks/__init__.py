"""Measurements of the product. The daemon never imports these."""

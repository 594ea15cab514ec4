"""Lazy exports."""

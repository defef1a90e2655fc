"""Reads history from CSV, Parquet and JSON Lines files."""

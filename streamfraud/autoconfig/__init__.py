"""Guesses a config from a file of past transactions."""

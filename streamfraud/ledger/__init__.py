"""The record of every transaction as it was served, and of the labels joined to it."""

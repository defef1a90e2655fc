"""One folder with the ledger, the models and the checkpoints. docs/workspace.md has its format."""

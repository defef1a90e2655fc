"""The command line. It wires the engine to the connectors, and imports them only when needed."""

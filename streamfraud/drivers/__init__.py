"""The backtest and the daemon, which feed the engine and keep its time."""

# Where the daemon, or `streamfraud demo --serve`, serves its metrics.
- targets: ["127.0.0.1:9464"]

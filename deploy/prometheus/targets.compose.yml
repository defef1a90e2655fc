# compose.yaml mounts this in place of targets.yml.
- targets: ["streamfraud:9464"]

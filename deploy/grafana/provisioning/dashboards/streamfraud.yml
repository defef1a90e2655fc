apiVersion: 1
providers:
  - name: streamfraud
    folder: streamfraud
    type: file
    options:
      path: /etc/grafana/dashboards

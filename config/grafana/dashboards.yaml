apiVersion: 1
providers:
  - {name: freshet, type: file, options: {path: /var/lib/grafana/dashboards}}

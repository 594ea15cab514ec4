apiVersion: 1
providers:
  - name: msgode
    type: file
    options:
      path: /etc/grafana/dashboards

apiVersion: 1
providers:
  - name: warmfront
    folder: warmfront
    type: file
    options:
      path: /etc/grafana/dashboards

apiVersion: 1
providers:
  - name: runmeter
    folder: runmeter
    type: file
    options:
      path: /var/lib/grafana/dashboards

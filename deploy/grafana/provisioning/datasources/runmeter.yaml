# Grafana fills each $NAME in from its environment. The user should be able to read and nothing else.
apiVersion: 1
datasources:
  - name: runmeter
    uid: runmeter
    type: grafana-clickhouse-datasource
    access: proxy
    jsonData:
      host: $RUNMETER_CLICKHOUSE_HOST
      port: 9000
      protocol: native
      secure: false
      username: $RUNMETER_READER_USER
      defaultDatabase: runmeter
      queryTimeout: "30"
    secureJsonData:
      password: $RUNMETER_READER_PASSWORD

apiVersion: 1
datasources:
  - name: msgode Prometheus
    uid: msgode-prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    jsonData:
      timeInterval: 5s # The scrape interval

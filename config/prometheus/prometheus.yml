global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # To do without the Collector, scrape each controller's http.listen instead.
  - job_name: collector
    honor_labels: true
    static_configs:
      - targets: ["collector:8889"]

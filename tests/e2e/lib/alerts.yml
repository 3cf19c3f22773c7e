# For `promtool test rules`. Beside each series that fires is one that must not.
rule_files: [../../../tools/packaging/penstock.rules.yml]

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="penstock",instance="g"}', values: 1 0x20}
      - {series: 'up{job="other",instance="g"}', values: 0x20}
      - {series: 'penstock_flows{instance="g"}', values: 91x20}
      - {series: 'penstock_max_flows{instance="g"}', values: 100x20}
      - {series: 'penstock_flows{instance="h"}', values: 90x20}
      - {series: 'penstock_max_flows{instance="h"}', values: 100x20}
      - {series: 'penstock_service_proving{service="web"}', values: 1x20}
      - {series: 'penstock_service_proving{service="brief"}', values: 0x12 1x8}
      - {series: 'penstock_events_lost_total{instance="g"}', values: 0x10 4x10}
      - {series: 'penstock_events_lost_total{instance="h"}', values: 4x20}
      - {series: 'penstock_ebpf{instance="g"}', values: 0x20}
      - {series: 'penstock_ebpf{instance="h"}', values: 1x20}
      - {series: 'penstock_config_fallback{instance="g"}', values: 1x20}
      - {series: 'penstock_config_fallback{instance="h"}', values: 0x20}
    alert_rule_test:
      - {alertname: PenstockDown, eval_time: 1m}
      - alertname: PenstockDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: penstock, instance: g}
            exp_annotations: {summary: "g is down, unreachable or stalled"}
      - alertname: PenstockFlowTableFilling
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: g}
            exp_annotations: {summary: g uses over 90% of MaxFlows}
      - alertname: PenstockSynFlood
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, service: web}
            exp_annotations: {summary: web is defending against a SYN flood}
      - alertname: PenstockEventsLost
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: g}
            exp_annotations: {summary: "g fell behind the kernel, so slots were freed late"}
      - alertname: PenstockConfigFallback
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, instance: g}
            exp_annotations: {summary: g runs on its last good configuration}
      - alertname: PenstockWithoutEbpf
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: info, instance: g}
            exp_annotations: {summary: "g relays everything, since it may not load eBPF"}

  - interval: 1m
    input_series:
      - {series: 'penstock_service_draining{service="web"}', values: 0x5}
      - {series: 'penstock_backend_multimax{service="web",backend="a",role="director"}', values: 9x5}
      - {series: 'penstock_backend_draining{service="web",backend="a",role="director"}', values: 0x5}
      - {series: 'penstock_backend_failing{service="web",backend="a",role="director"}', values: 1x5}
      - {series: 'penstock_backend_multimax{service="web",backend="b",role="director"}', values: 9x5}
      - {series: 'penstock_backend_draining{service="web",backend="b",role="director"}', values: 0x2 1x2}
      - {series: 'penstock_backend_failing{service="web",backend="b",role="director"}', values: 0x5}
      - {series: 'penstock_service_guard{service="web"}', values: 0x5}
      - {series: 'penstock_service_draining{service="db"}', values: 0x5}
      - {series: 'penstock_service_guard{service="db"}', values: 1x5}
      - {series: 'penstock_service_draining{service="old"}', values: 1x5}
      - {series: 'penstock_backend_draining{service="old",backend="c",role="director"}', values: 1x5}
      - {series: 'penstock_backend_failing{service="old",backend="c",role="director"}', values: 1x5}
    alert_rule_test:
      - {alertname: PenstockNoDirector, eval_time: 2m}
      - alertname: PenstockNoDirector
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, service: web}
            exp_annotations: {summary: web has no director that can take a connection}
      - alertname: PenstockBackendFailing
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, service: web, backend: a, role: director}
            exp_annotations: {summary: web/a is not up}

  - interval: 1m
    input_series:
      - {series: 'penstock_service_served_total{service="web",lane="kernel"}', values: 0+500x20}
      - {series: 'penstock_service_served_total{service="web",lane="relay"}', values: 0+500x20}
      - {series: 'penstock_service_refused_total{service="web",reason="max_queue"}', values: 0+11x20}
      - {series: 'penstock_service_refused_total{service="web",reason="queue_timeout"}', values: 0+9x20}
      - {series: 'penstock_service_refused_total{service="web",reason="denied"}', values: 0+900x20}
      - {series: 'penstock_service_wait_seconds_bucket{service="web",le="5"}', values: 0+90x20}
      - {series: 'penstock_service_wait_seconds_bucket{service="web",le="10"}', values: 0+100x20}
      - {series: 'penstock_service_wait_seconds_bucket{service="web",le="+Inf"}', values: 0+100x20}
      - {series: 'penstock_service_wait_seconds_bucket{service="fast",le="5"}', values: 0+96x20}
      - {series: 'penstock_service_wait_seconds_bucket{service="fast",le="10"}', values: 0+100x20}
      - {series: 'penstock_service_wait_seconds_bucket{service="fast",le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - alertname: PenstockRefusing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, service: web, reason: max_queue}
            exp_annotations: {summary: "web refuses over 1% as many as it serves: max_queue"}
      - alertname: PenstockLongWaits
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, service: web}
            exp_annotations: {summary: One in 20 clients of web waits over 5 s for a slot}

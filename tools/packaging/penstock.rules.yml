# Prometheus alerts for Penstock. PenstockDown expects the scrape job to be named penstock.
groups:
  - name: penstock
    rules:
      - alert: PenstockDown
        expr: up{job="penstock"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is down, unreachable or stalled"

      - alert: PenstockNoDirector
        expr: |
          penstock_service_draining == 0
          unless penstock_service_guard == 1
          unless on (job, instance, service) (
            penstock_backend_multimax{role="director"} > 0
            and penstock_backend_draining == 0
            and penstock_backend_failing == 0
          )
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.service }} has no director that can take a connection"

      - alert: PenstockBackendFailing
        expr: penstock_backend_failing == 1 and penstock_backend_draining == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }}/{{ $labels.backend }} is not up"

      # Refusals by Allow, Deny and MaxPerClient are about one client, not about capacity.
      - alert: PenstockRefusing
        expr: |
          rate(penstock_service_refused_total{reason!~"denied|max_per_client"}[5m])
          > on (job, instance, service) group_left
          0.01 * sum without (lane) (rate(penstock_service_served_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }} refuses over 1% as many as it serves: {{ $labels.reason }}"

      - alert: PenstockLongWaits
        expr: histogram_quantile(0.95, rate(penstock_service_wait_seconds_bucket[5m])) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One in 20 clients of {{ $labels.service }} waits over 5 s for a slot"

      - alert: PenstockFlowTableFilling
        expr: penstock_flows > 0.9 * penstock_max_flows
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses over 90% of MaxFlows"

      - alert: PenstockSynFlood
        expr: penstock_service_proving == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }} is defending against a SYN flood"

      - alert: PenstockEventsLost
        expr: increase(penstock_events_lost_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} fell behind the kernel, so slots were freed late"

      - alert: PenstockConfigFallback
        expr: penstock_config_fallback == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} runs on its last good configuration"

      - alert: PenstockWithoutEbpf
        expr: penstock_ebpf == 0
        for: 5m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} relays everything, since it may not load eBPF"

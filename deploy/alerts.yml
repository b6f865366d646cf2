# Prometheus alert rules, for a scrape job named fundus-node. docs/operations.md has the remedies.
groups:
  - name: fundus-node
    rules:
      - alert: FundusNodeDown
        expr: up{job="fundus-node"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} does not answer"}
      - alert: FundusNodeUnhealthy
        expr: fundus_node_healthy == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot take or judge images; see /healthz"}
      - alert: FundusNodeSlow
        expr: fundus_node_queue_age_seconds{priority="live"} > 30
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Flags come too late to catch the patient"}
      - alert: FundusNodeDeliveriesLate
        expr: fundus_node_outbox_age_seconds{state="pending"} > 600
        labels: {severity: warning}
        annotations: {summary: "Results have waited ten minutes for {{ $labels.destination }}"}
      - alert: FundusNodeDeliveriesParked
        expr: fundus_node_outbox_depth{state="parked"} > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.destination }} refused {{ $value }} objects"}
      - alert: FundusNodeReportsHeld
        expr: fundus_node_device_alert{trouble="mirror"} == 1
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "The reports of {{ $labels.device }} wait for a decision in the console"}
      - alert: FundusNodeNotificationsLate
        expr: fundus_node_notifications_waiting > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Flags cannot be announced by {{ $labels.channel }}"}
      - alert: FundusNodeDiskFilling
        expr: fundus_node_disk_free_bytes < 5e9 or predict_linear(fundus_node_disk_free_bytes[2d], 7 * 86400) < 0
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "The spool's disk is nearly full, or will be within a week"}
      - alert: FundusNodeCertificateExpiring
        expr: fundus_node_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.file }} expires within 30 days"}
      - alert: FundusNodeDeviceSuspect
        expr: |
          sum by (instance, source, device) (fundus_node_outcomes_last_day{outcome=~"mismatch|conflicting_tags|failed"}) > 5
          and
          sum by (instance, source, device) (fundus_node_outcomes_last_day{outcome=~"mismatch|conflicting_tags|failed"})
            > 0.2 * sum by (instance, source, device) (fundus_node_outcomes_last_day{outcome!="out_of_scope"})
        labels: {severity: warning}
        annotations: {summary: "Over a fifth of the images of {{ $labels.device }} are flagged or unreadable"}

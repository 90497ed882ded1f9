# Example Prometheus alerts for the metrics that jobspool writes to the file `health.textfile`.
groups:
  - name: jobspool
    rules:
      - alert: JobspoolStopped
        expr: time() - jobspool_status_timestamp_seconds > 900 or absent(jobspool_status_timestamp_seconds)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The collector has stopped. No records are lost yet, but the spool is growing."}
      - alert: JobspoolSourceFailing
        expr: jobspool_source_up == 0
        for: 15m
        labels: {severity: critical}
        annotations: {summary: "Source {{ $labels.source }} of cluster {{ $labels.cluster }} is failing. Run: jobspool status"}
      - alert: JobspoolBehind
        expr: jobspool_spool_overdue_files > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} spool files should have been archived by now. Run: jobspool status"}
      - alert: JobspoolSilentNodes
        expr: jobspool_nodes{state="silent"} > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} nodes are not sending samples, although they are not down in Slurm. Run: jobspool coverage"}
      - alert: JobspoolWrongClock
        expr: jobspool_nodes_with_wrong_clock > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} nodes have an incorrect clock."}
      - alert: JobspoolRejectedInput
        expr: delta(jobspool_rejected_pieces[1h]) > 0
        labels: {severity: warning}
        annotations: {summary: "Invalid input was rejected. Run: jobspool rejected"}

# Example alerts on the file that `health.textfile` names.
groups:
  - name: jobspool
    rules:
      - alert: JobspoolStopped
        expr: time() - jobspool_status_timestamp_seconds > 900 or absent(jobspool_status_timestamp_seconds)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The collector has stopped. Nothing is lost yet, but the spool grows."}
      - alert: JobspoolSourceFailing
        expr: jobspool_source_up == 0
        for: 15m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.source }} of {{ $labels.cluster }} fails. Run: jobspool status"}
      - alert: JobspoolBehind
        expr: jobspool_spool_overdue_files > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} spool files are overdue."}
      - alert: JobspoolSilentNodes
        expr: jobspool_nodes{state="silent"} > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} nodes that are not down send no samples. Run: jobspool coverage"}
      - alert: JobspoolWrongClock
        expr: jobspool_nodes_with_wrong_clock > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} nodes have a clock that is off."}
      - alert: JobspoolRejectedInput
        expr: delta(jobspool_rejected_pieces[1h]) > 0
        labels: {severity: warning}
        annotations: {summary: "Input was refused. Run: jobspool rejected"}

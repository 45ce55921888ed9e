# Prometheus alert rules for clusters that etcdward keeps. See docs/monitoring.md.
groups:
  # From the watchdog's file, through node_exporter.
  - name: etcdward
    rules:
      - alert: EtcdwardMetricsMissing
        expr: absent(etcdward_heartbeat_timestamp_seconds)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No watchdog's metrics arrive, so backups and certificates go unwatched.
          next: Check that watchdog.metrics_dir is node_exporter's textfile folder.
      - alert: EtcdwardWatchdogSilent
        expr: time() - etcdward_heartbeat_timestamp_seconds > 180
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The watchdog of {{ $labels.member }} is silent: no restarts, and no backups from that host."
          next: etcdward apply
      - alert: EtcdwardMemberRestarting
        expr: sum by (etcd_cluster, member) (increase(etcdward_watchdog_actions_total{action=~"restart|revive"}[1h])) > 1.5
        labels: {severity: warning}
        annotations:
          summary: The watchdog restarted {{ $labels.member }} more than once in an hour.
          next: etcdward logs {{ $labels.member }}
      - alert: EtcdwardMemberLeftBroken
        expr: etcdward_watchdog_held_back{reason!="locked"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.member }} needs help, but its watchdog may not act ({{ $labels.reason }})."
          next: etcdward status
      - alert: EtcdwardDiskStalled
        expr: etcdward_member_condition{condition="stalled-disk"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The disk of {{ $labels.member }} is stalled or very slow.
          next: Look at the disk and the kernel's log. A restart would not help.
      # etcd exits when it cannot make its next log file of 64 MB.
      - alert: EtcdwardDataVolumeFull
        expr: etcdward_data_volume_free_bytes < 256 * 1024 * 1024
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The data volume of {{ $labels.member }} has under 256 MiB free. etcd exits when it cannot write.
          next: Enlarge the volume, or delete other files from it. Leave etcd's folder `member` alone.
      - alert: EtcdwardDataVolumeFilling
        expr: predict_linear(etcdward_data_volume_free_bytes[1h], 6 * 3600) < 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: At this rate, the data volume of {{ $labels.member }} is full within six hours.
          next: Find what is growing with `du` on the host.
      - alert: EtcdwardMemberInTrouble
        expr: etcdward_member_trouble == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.member }} has a trouble that no restart cures ({{ $labels.trouble }})."
          next: etcdward status
      - alert: EtcdwardBackupsStayOnHost
        expr: etcdward_backup_off_host == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The backups' destination is on the disk of {{ $labels.member }} itself.
          next: Mount the share that backup.to names.
      # One member's backup is the whole cluster's, so the newest counts.
      - alert: EtcdwardBackupOverdue
        expr: time() > max by (etcd_cluster, stage) (etcdward_backup_due_timestamp_seconds)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The backups of {{ $labels.etcd_cluster }} are overdue at the stage "{{ $labels.stage }}".
          next: Run `etcdward backup now` and `etcdward backup verify`, which show why.
      - alert: EtcdwardChangesLag
        expr: time() - max by (etcd_cluster, stage) (etcdward_changes_timestamp_seconds) > 120
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The changes to {{ $labels.etcd_cluster }} have not passed the stage "{{ $labels.stage }}" for minutes.
          next: etcdward status
      - alert: EtcdwardJobFailing
        expr: etcdward_job_failing == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The job "{{ $labels.stage }}" fails on {{ $labels.member }}.
          next: etcdward status
      - alert: EtcdwardCertificateExpiring
        expr: etcdward_certificate_expiry_timestamp_seconds - time() < 21 * 86400
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.role }} certificate of {{ $labels.member }} has under three weeks left.
          next: etcdward status
      - alert: EtcdwardCertificateAboutToExpire
        expr: etcdward_certificate_expiry_timestamp_seconds - time() < 3 * 86400
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.role }} certificate of {{ $labels.member }} has under three days left.
          next: etcdward status

  # From etcd itself, scraped as `etcdward cert issue NAME --for prometheus` prints.
  - name: etcd
    rules:
      - alert: EtcdMemberDown
        expr: up{job=~"etcd-.+", etcd_cluster!=""} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
          next: etcdward status
      - alert: EtcdQuorumLost
        expr: 2 * sum by (etcd_cluster) (up{job=~"etcd-.+", etcd_cluster!=""}) <= count by (etcd_cluster) (up{job=~"etcd-.+"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No majority of {{ $labels.etcd_cluster }} answers.
          next: etcdward status
      - alert: EtcdNoLeader
        expr: etcd_server_has_leader{etcd_cluster!=""} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no leader."
          next: etcdward status
      - alert: EtcdLeaderChurn
        expr: max by (etcd_cluster) (increase(etcd_server_leader_changes_seen_total{etcd_cluster!=""}[15m])) >= 4
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.etcd_cluster }} keeps changing its leader."
          next: etcdward doctor
      # Also counts the restarts that systemd, monit or the kubelet made before the watchdog could.
      - alert: EtcdCrashLooping
        expr: changes(process_start_time_seconds{job=~"etcd-.+", etcd_cluster!=""}[30m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} started more than three times in half an hour."
          next: etcdward status
      - alert: EtcdSlowFsync
        expr: histogram_quantile(0.99, rate(etcd_disk_wal_fsync_duration_seconds_bucket{etcd_cluster!=""}[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} takes over half a second for one log sync in a hundred."
          next: etcdward doctor
      - alert: EtcdSlowPeer
        expr: histogram_quantile(0.99, rate(etcd_network_peer_round_trip_time_seconds_bucket{etcd_cluster!=""}[5m])) > 0.15
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has round trips of over 150 ms to a peer."
          next: etcdward doctor
      - alert: EtcdQuotaNearlyFull
        expr: etcd_mvcc_db_total_size_in_bytes{etcd_cluster!=""} / etcd_server_quota_backend_bytes > 0.8
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has used over 80% of its quota. At 100%, the cluster refuses writes."
          next: etcdward defrag

# For `promtool test rules`. In each case the cluster "well" has a near miss, and all that fires is listed.
rule_files: [../../examples/monitoring/alerts.yml]
evaluation_interval: 1m
tests:
  - name: the watchdog's metrics
    interval: 1m
    input_series:
      - {series: 'etcdward_heartbeat_timestamp_seconds{etcd_cluster="well",member="a"}', values: -60+60x30}
      - {series: 'etcdward_heartbeat_timestamp_seconds{etcd_cluster="ill",member="a"}', values: 0+0x30}
      - {series: 'etcdward_watchdog_actions_total{etcd_cluster="well",member="a",action="revive"}', values: 0+0x10 1+0x20}
      - {series: 'etcdward_watchdog_actions_total{etcd_cluster="well",member="a",action="hand-over"}', values: 0+0x10 3+0x20}
      - {series: 'etcdward_watchdog_actions_total{etcd_cluster="ill",member="a",action="revive"}', values: 0+0x10 1+0x20}
      - {series: 'etcdward_watchdog_actions_total{etcd_cluster="ill",member="a",action="restart"}', values: 0+0x20 1+0x10}
      - {series: 'etcdward_watchdog_held_back{etcd_cluster="well",reason="locked"}', values: 1+0x30}
      - {series: 'etcdward_watchdog_held_back{etcd_cluster="ill",reason="budget"}', values: 1+0x30}
      - {series: 'etcdward_member_condition{etcd_cluster="well",condition="well"}', values: 1+0x30}
      - {series: 'etcdward_member_condition{etcd_cluster="well",condition="stalled-disk"}', values: 0+0x30}
      - {series: 'etcdward_member_condition{etcd_cluster="ill",condition="stalled-disk"}', values: 1+0x30}
      - {series: 'etcdward_backup_due_timestamp_seconds{etcd_cluster="well",member="a",stage="take"}', values: 0+0x30}
      - {series: 'etcdward_backup_due_timestamp_seconds{etcd_cluster="well",member="b",stage="take"}', values: 7200+0x30}
      - {series: 'etcdward_backup_due_timestamp_seconds{etcd_cluster="ill",member="a",stage="take"}', values: 7200+0x30}
      - {series: 'etcdward_backup_due_timestamp_seconds{etcd_cluster="ill",member="a",stage="copy"}', values: 600+0x30}
      - {series: 'etcdward_changes_timestamp_seconds{etcd_cluster="well",member="a",stage="copy"}', values: 0+0x30}
      - {series: 'etcdward_changes_timestamp_seconds{etcd_cluster="well",member="b",stage="copy"}', values: -60+60x30}
      - {series: 'etcdward_changes_timestamp_seconds{etcd_cluster="ill",member="a",stage="copy"}', values: 0+0x30}
      - {series: 'etcdward_job_failing{etcd_cluster="well",stage="take"}', values: 0+0x27 1+0x2}
      - {series: 'etcdward_job_failing{etcd_cluster="ill",stage="verify"}', values: 1+0x30}
      - {series: 'etcdward_data_volume_free_bytes{etcd_cluster="well"}', values: 400000000-100000x30}
      - {series: 'etcdward_data_volume_free_bytes{etcd_cluster="ill"}', values: 400000000-10000000x30}
      - {series: 'etcdward_member_trouble{etcd_cluster="well",trouble="keeps-exiting"}', values: _x30 1}
      - {series: 'etcdward_member_trouble{etcd_cluster="ill",trouble="replaced"}', values: 1+0x30}
      - {series: 'etcdward_backup_off_host{etcd_cluster="well"}', values: 1+0x20 0+0x10}
      - {series: 'etcdward_backup_off_host{etcd_cluster="ill"}', values: 0+0x30}
      # 22 days, and 2.
      - {series: 'etcdward_certificate_expiry_timestamp_seconds{etcd_cluster="well",role="ca"}', values: 1900800+0x30}
      - {series: 'etcdward_certificate_expiry_timestamp_seconds{etcd_cluster="ill",role="peer"}', values: 172800+0x30}
    promql_expr_test:
      - expr: &firing count by (alertname, etcd_cluster) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="EtcdwardWatchdogSilent",etcd_cluster="ill"}', value: 1}
          - {labels: '{alertname="EtcdwardMemberRestarting",etcd_cluster="ill"}', value: 1}
          - {labels: '{alertname="EtcdwardMemberLeftBroken",etcd_cluster="ill"}', value: 1}
          - {labels: '{alertname="EtcdwardDiskStalled",etcd_cluster="ill"}', value: 1}
          - {labels: '{alertname="EtcdwardDataVolumeFull",etcd_cluster="ill"}', value: 1}
          - {labels: '{alertname="EtcdwardDataVolumeFilling",etcd_cluster="ill"}', value: 1}
          - {labels: '{alertname="EtcdwardMemberInTrouble",etcd_cluster="ill"}', value: 1}
          - {labels: '{alertname="EtcdwardBackupsStayOnHost",etcd_cluster="ill"}', value: 1}
          - {labels: '{alertname="EtcdwardBackupOverdue",etcd_cluster="ill"}', value: 1}
          - {labels: '{alertname="EtcdwardChangesLag",etcd_cluster="ill"}', value: 1}
          - {labels: '{alertname="EtcdwardJobFailing",etcd_cluster="ill"}', value: 1}
          - {labels: '{alertname="EtcdwardCertificateExpiring",etcd_cluster="ill"}', value: 1}
          - {labels: '{alertname="EtcdwardCertificateAboutToExpire",etcd_cluster="ill"}', value: 1}

  - name: etcd's metrics, and none from a watchdog
    interval: 1m
    input_series:
      # A rolling restart.
      - {series: 'up{job="etcd-well",etcd_cluster="well",instance="a"}', values: 1+0x27 0+0x2}
      - {series: 'up{job="etcd-well",etcd_cluster="well",instance="b"}', values: 1+0x30}
      - {series: 'up{job="etcd-well",etcd_cluster="well",instance="c"}', values: 1+0x30}
      - {series: 'up{job="etcd-ill",etcd_cluster="ill",instance="a"}', values: 1+0x30}
      - {series: 'up{job="etcd-ill",etcd_cluster="ill",instance="b"}', values: 0+0x30}
      - {series: 'up{job="node",instance="other"}', values: 0+0x30}
      - {series: 'etcd_server_has_leader{etcd_cluster="well"}', values: 1+0x29 0}
      - {series: 'etcd_server_has_leader{etcd_cluster="ill"}', values: 0+0x30}
      - {series: 'etcd_server_leader_changes_seen_total{etcd_cluster="well"}', values: 1+0x19 4+0x10}
      - {series: 'etcd_server_leader_changes_seen_total{etcd_cluster="ill"}', values: 1+1x30}
      - {series: 'process_start_time_seconds{job="etcd-well",etcd_cluster="well"}', values: 0+0x10 600+0x10 1200+0x10}
      - {series: 'process_start_time_seconds{job="etcd-ill",etcd_cluster="ill"}', values: 0+60x30}
      - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{etcd_cluster="well",le="0.256"}', values: 0+999x30}
      - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{etcd_cluster="well",le="+Inf"}', values: 0+1000x30}
      - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{etcd_cluster="ill",le="0.512"}', values: 0+900x30}
      - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{etcd_cluster="ill",le="+Inf"}', values: 0+1000x30}
      - {series: 'etcd_network_peer_round_trip_time_seconds_bucket{etcd_cluster="well",le="0.1024"}', values: 0+10x30}
      - {series: 'etcd_network_peer_round_trip_time_seconds_bucket{etcd_cluster="well",le="+Inf"}', values: 0+10x30}
      - {series: 'etcd_network_peer_round_trip_time_seconds_bucket{etcd_cluster="ill",le="0.2048"}', values: 0+5x30}
      - {series: 'etcd_network_peer_round_trip_time_seconds_bucket{etcd_cluster="ill",le="+Inf"}', values: 0+10x30}
      - {series: 'etcd_mvcc_db_total_size_in_bytes{etcd_cluster="well"}', values: 79+0x30}
      - {series: 'etcd_server_quota_backend_bytes{etcd_cluster="well"}', values: 100+0x30}
      - {series: 'etcd_mvcc_db_total_size_in_bytes{etcd_cluster="ill"}', values: 81+0x30}
      - {series: 'etcd_server_quota_backend_bytes{etcd_cluster="ill"}', values: 100+0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="EtcdwardMetricsMissing"}', value: 1}
          - {labels: '{alertname="EtcdMemberDown",etcd_cluster="ill"}', value: 1}
          - {labels: '{alertname="EtcdQuorumLost",etcd_cluster="ill"}', value: 1}
          - {labels: '{alertname="EtcdNoLeader",etcd_cluster="ill"}', value: 1}
          - {labels: '{alertname="EtcdLeaderChurn",etcd_cluster="ill"}', value: 1}
          - {labels: '{alertname="EtcdCrashLooping",etcd_cluster="ill"}', value: 1}
          - {labels: '{alertname="EtcdSlowFsync",etcd_cluster="ill"}', value: 1}
          - {labels: '{alertname="EtcdSlowPeer",etcd_cluster="ill"}', value: 1}
          - {labels: '{alertname="EtcdQuotaNearlyFull",etcd_cluster="ill"}', value: 1}

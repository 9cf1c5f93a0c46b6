# For `promtool test rules`. No alert fires for "well". One fires for "alone", a healthy controller
# without its parent, and each of the others for "ill".
rule_files: [../../deploy/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{instance="well",job="meshjoin"}', values: 1+0x40}
      - {series: 'up{instance="ill",job="meshjoin"}', values: 0+0x40}
      - {series: 'meshjoin_healthy{instance="well"}', values: 1+0x40}
      - {series: 'meshjoin_healthy{instance="ill"}', values: 0+0x40}
      - {series: 'meshjoin_state{instance="well",state="searching"}', values: 0+0x40}
      - {series: 'meshjoin_state{instance="ill",state="searching"}', values: 1+0x40}
      - {series: 'meshjoin_healthy{instance="alone"}', values: 1+0x40}
      - {series: 'meshjoin_state{instance="alone",state="searching"}', values: 1+0x40}
      - {series: 'meshjoin_certificate_expiry_seconds{instance="well"}', values: 28800+0x40}
      - {series: 'meshjoin_certificate_expiry_seconds{instance="ill"}', values: 20000+0x40}
      - {series: 'meshjoin_certificate_lifetime_seconds{instance="well"}', values: 86400+0x40}
      - {series: 'meshjoin_certificate_lifetime_seconds{instance="ill"}', values: 86400+0x40}
      - {series: 'meshjoin_ca_expiry_seconds{instance="well"}', values: 500+0x40}
      - {series: 'meshjoin_ca_expiry_seconds{instance="ill"}', values: 200+0x40}
      - {series: 'meshjoin_ca_lifetime_seconds{instance="well"}', values: 1000+0x40}
      - {series: 'meshjoin_ca_lifetime_seconds{instance="ill"}', values: 1000+0x40}
      - {series: 'meshjoin_ledger_readable{instance="well"}', values: 1+0x40}
      - {series: 'meshjoin_ledger_readable{instance="ill"}', values: 0+0x40}
      - {series: 'meshjoin_refusals_total{instance="well",reason="duplicate"}', values: 3+0x40}
      - {series: 'meshjoin_refusals_total{instance="ill",reason="duplicate"}', values: 0+0x34 1+0x5}
      - {series: 'meshjoin_refusals_total{instance="well",reason="wrong_secret"}', values: 0+1x40}
      - {series: 'meshjoin_refusals_total{instance="ill",reason="wrong_secret"}', values: 0+5x40}
      - {series: 'meshjoin_members{instance="well",tier="region",state="offline"}', values: 0+0x40}
      - {series: 'meshjoin_members{instance="ill",tier="region",state="offline"}', values: 1+0x40}
      - {series: 'meshjoin_fleet_agents_online{instance="well"}', values: 90+0x40}
      - {series: 'meshjoin_fleet_agents_online{instance="ill"}', values: 70+0x40}
      - {series: 'meshjoin_fleet_agents_offline{instance="well"}', values: 10+0x40}
      - {series: 'meshjoin_fleet_agents_offline{instance="ill"}', values: 30+0x40}
      - {series: 'meshjoin_fleet_approvals_waiting{instance="well"}', values: 0+0x40}
      - {series: 'meshjoin_fleet_approvals_waiting{instance="ill"}', values: 1+0x40}
      - {series: 'meshjoin_source_health{instance="well",source="file",health="ok"}', values: 1+0x40}
      - {series: 'meshjoin_source_health{instance="ill",source="file",health="ok"}', values: 0+0x40}
      - {series: 'meshjoin_backup_missing{instance="well"}', values: 1+0x19 0+0x20}
      - {series: 'meshjoin_backup_missing{instance="ill"}', values: 1+0x40}
      - {series: 'meshjoin_regions_without_backup{instance="well"}', values: 0+0x40}
      - {series: 'meshjoin_regions_without_backup{instance="ill"}', values: 2+0x40}
      - {series: 'meshjoin_fleet_hooks_failing{instance="well"}', values: 0+0x40}
      - {series: 'meshjoin_fleet_hooks_failing{instance="ill"}', values: 1+0x40}
      - {series: 'meshjoin_fleet_certificates_expiring{instance="well"}', values: 0+0x40}
      - {series: 'meshjoin_fleet_certificates_expiring{instance="ill"}', values: 1+0x40}
      - {series: 'meshjoin_fleet_problems{instance="well"}', values: 0+0x40}
      - {series: 'meshjoin_fleet_problems{instance="ill"}', values: 1+0x40}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{instance="ill"}', value: 16}
          - {labels: '{instance="alone"}', value: 1}

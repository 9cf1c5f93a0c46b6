# Example Prometheus alert rules. They assume a scrape job named "meshjoin".
# docs/monitoring.md describes each metric.
groups:
  - name: meshjoin
    rules:
      - alert: MeshjoinDown
        expr: up{job="meshjoin"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Check that meshjoin runs there."

      - alert: MeshjoinUnhealthy
        expr: meshjoin_healthy == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is unhealthy. `meshjoin status` there says why."

      # A leaf is renewed with at least a third of its life left.
      - alert: MeshjoinCertificateNotRenewed
        expr: meshjoin_certificate_expiry_seconds < meshjoin_certificate_lifetime_seconds / 4
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The certificate of {{ $labels.instance }} is overdue. Check its link and clock with `meshjoin status`."

      # A CA is rotated with half of its life left.
      - alert: MeshjoinCaNotRotated
        expr: meshjoin_ca_expiry_seconds < meshjoin_ca_lifetime_seconds / 4
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "The CA of {{ $labels.instance }} is overdue. Check `meshjoin status`, then run `meshjoin ca rotate`."

      - alert: MeshjoinLedgerUnreadable
        expr: meshjoin_ledger_readable == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot read its ledger. Check its disk or database."

      - alert: MeshjoinClonedKeyOrRegion
        expr: increase(meshjoin_refusals_total{reason=~"duplicate|region_taken"}[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Two machines claim one key or region at {{ $labels.instance }}. `meshjoin audit` there has the address."

      # A controller without its parent is still healthy.
      - alert: MeshjoinControllerCutOff
        expr: meshjoin_state{state=~"searching|pending|revoked"} == 1 and ignoring (state) meshjoin_healthy == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no link to a global. `meshjoin status` there says why."

      - alert: MeshjoinRegionOffline
        expr: meshjoin_members{tier=~"region|global", state="offline"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A region or peer of {{ $labels.instance }} is offline. `meshjoin members` there names it."

      - alert: MeshjoinManyAgentsOffline
        expr: >
          meshjoin_fleet_agents_offline
          > 0.2 * (meshjoin_fleet_agents_online + meshjoin_fleet_agents_offline)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over a fifth of the agents of {{ $labels.instance }} are offline. `meshjoin members --all --state offline` there names them."

      - alert: MeshjoinHookFailing
        expr: meshjoin_fleet_hooks_failing > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "An on_change fails below {{ $labels.instance }}. `meshjoin members --all` there names the member."

      - alert: MeshjoinMemberCertificateExpiring
        expr: meshjoin_fleet_certificates_expiring > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "An agent below {{ $labels.instance }} has not renewed. `meshjoin page` there names it."

      - alert: MeshjoinMemberProblem
        expr: meshjoin_fleet_problems > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "A member below {{ $labels.instance }} has a problem. `meshjoin members --all` there shows it."

      - alert: MeshjoinWrongSecrets
        expr: increase(meshjoin_refusals_total{reason="wrong_secret"}[10m]) > 20
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing a wrong secret. Its log has the address."

      - alert: MeshjoinSourceFailing
        expr: meshjoin_source_health{health="ok"} == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.source }} source of {{ $labels.instance }} is failing. `meshjoin status` there has the error."

      - alert: MeshjoinBackupMissing
        expr: meshjoin_backup_missing == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The region of {{ $labels.instance }} has members and no backup. Take one with `meshjoin backup`."

      # For regions whose own controllers are not scraped.
      - alert: MeshjoinRegionsWithoutBackup
        expr: meshjoin_regions_without_backup > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Regions of {{ $labels.instance }} have members and no backup. `meshjoin status` there names them."

      - alert: MeshjoinApprovalWaiting
        expr: meshjoin_fleet_approvals_waiting > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "A node waits at {{ $labels.instance }}. Run `meshjoin members --all --state pending`, then `meshjoin approve NAME`."

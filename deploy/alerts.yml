# Prometheus rules. Every API replica reports the whole fleet, so each query first takes the max over replicas.
groups:
  - name: stoker
    rules:
      - alert: StokerDown
        expr: absent(stoker_desired_workers)
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "No API replica answers, or none reaches Postgres." }
      - alert: StokerModelCannotLoad
        expr: max by (model) (stoker_pool_failing) == 1
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "Model {{ $labels.model }} cannot be loaded. `stoker workers` shows why." }
      - alert: StokerTooFewWorkers
        expr: max by (model) (stoker_workers) < max by (model) (stoker_desired_workers)
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "Pool {{ $labels.model }} has fewer workers than it needs." }
      - alert: StokerQueueIsStuck
        expr: max by (model) (stoker_oldest_queued_seconds) > 900 and max by (model) (stoker_jobs_running) == 0
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "Jobs wait for {{ $labels.model }}, and none runs." }
      - alert: StokerWorkersAreDying
        # A worker that has just started counts its retries before its first scrape, which `increase` cannot see.
        expr: >-
          max by (model) (
            stoker_retries_total{reason=~"lost|crashed|suspected"} unless stoker_retries_total offset 15m
            or increase(stoker_retries_total{reason=~"lost|crashed|suspected"}[15m])
          ) > 0
        for: 30m
        labels: { severity: warning }
        annotations: { summary: "Jobs of {{ $labels.model }} keep losing their worker or engine." }
      - alert: StokerKvCacheIsFull
        expr: max by (model) (stoker_engine_kv_usage) > 0.95
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "Pool {{ $labels.model }} is short of KV cache. Lower its slots." }
      - alert: StokerModelWasRemoved
        expr: max by (model) (stoker_pool_removed) == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "Jobs wait for {{ $labels.model }}, which is in no config. They fail after removed_model_seconds."
      - alert: StokerPostgresRefusesWrites
        expr: min(stoker_postgres_writable) == 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "Postgres is read-only, or its disk is full. No job can be stored." }
      - alert: StokerRedisIsDown
        expr: min(stoker_redis_up) == 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "Redis is out of reach. Jobs still run, but start later and stream by snapshots." }
      - alert: StokerRedisRefusesWrites
        expr: count(stoker_redis_writable == 0 and stoker_redis_up == 1) > 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "Redis is full, evicts keys or is read-only. Jobs still run. `/readyz` says which." }
      - alert: StokerKeeperIsNotRunning
        expr: min(stoker_keeper_up) == 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "No replica runs the keeper, or one of its passes keeps failing. `/readyz` says which." }

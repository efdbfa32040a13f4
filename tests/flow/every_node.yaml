name: every-node
description: Uses each type of node, and each field.
start: price
channels:
  log: {reducer: append}
  seen: {reducer: merge, default: {a: 1}}
  total: {reducer: sum}
  plain: {}
  bare:
output: channels.total
max_steps: 100000000
budget: {tokens: 5000}
search_attributes: {customer: input.customer}
retention: 30d
on_expire: delete
schedules:
  - {cron: "30 6 * * mon-fri", timezone: Europe/Paris, input: {customer: "Zoë 😀"}}
nodes:
  - {id: unreached, type: sleep, until: 2027-01-02T10:00:00Z}
  - id: price
    type: task
    kind: price
    safety: read_only
    timeout: 5s
    retry: {max_attempts: 5, backoff: linear, delay: 250ms, max_delay: 1m}
    output_schema: {type: object}
    cache: {ttl: 1h, key: input.sku}
    concurrency: {key: "'pricing'", max: 2}
    meta: {zip: 012, day: 2027-01-02, country: no, rate: 1.5e3}
    dynamic: [review, $end]
    next: route
    on_failure: $end
  - id: route
    type: choice
    rules:
      - {when: "results.price.cents > 100 and results['check-stock']", to: review}
      - {when: true, to: pause}
      - {default: true, to: $end}
  - {id: review, type: await, signal: approval, timeout: 72h, on_timeout: $end, next: pause}
  - {id: pause, type: sleep, duration: 0s, next: split}
  - {id: split, type: fanout, branches: [check-stock, audit], next: gather}
  - {id: check-stock, type: task, kind: reserve, compensate: release}
  - {id: audit, type: subflow, flow: audit, input: {sku: input.sku, n: 1}, on_parent_close: abandon, next: gather}
  - {id: gather, type: join, policy: quorum:2, next: step_1, on_failure: $end}
  - id: step_1
    type: map
    over: input.items
    kind: charge
    input: "[index, item]"
    max_parallel: 5
    max_failures: 1
    reconcile_after: 5m
    concurrency: {key: item.account, max: 1}
    compensate: {kind: refund, safety: idempotent, timeout: 2m, retry: {max_attempts: 9}}
    next: end
  - {id: end, type: map, over: [1, 2], flow: ship}

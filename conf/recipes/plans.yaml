# Free and pro plans, one VIP, and a health check that is never limited.
listen: ${LISTEN:-127.0.0.1:8080}
upstream: ${UPSTREAM_URL:-http://127.0.0.1:3000}
store:
  url: ${REDIS_URL:-redis://127.0.0.1:6379}

callers:
  customer:
    from: bearer
    prefix: key_
    lookup: registry
    attributes:
      plan: {default: free, mutable: true}

routes:
  - {method: GET, path: /health, exempt: true}
  - {path: /**, require_caller: true}

limits:
  plan:
    key: caller.user
    rate_by: caller.plan
    rates:
      pro: 1000/hour burst 100
    rate: 60/hour burst 10                    # free, and any plan that is not listed
    overrides:
      - {when: {caller.user: acme}, rate: 10000/hour burst 1000}

  guesses:
    key: address
    counts: invalid-credential
    rate: 20/10min
    headers: none

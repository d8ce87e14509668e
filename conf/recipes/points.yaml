# An hourly quota, points a minute where a write costs 5, and a cap on requests in flight.
listen: ${LISTEN:-127.0.0.1:8080}
upstream: ${UPSTREAM_URL:-http://127.0.0.1:3000}
store:
  url: ${REDIS_URL:-memory}

callers:
  token: {from: bearer, lookup: none}         # the upstream checks the token

limits:
  hourly:
    key: caller.id
    algorithm: fixed-window
    rate: 5000/hour
    headers: x-ratelimit

  points:
    key: caller.id
    algorithm: sliding-window
    rate: 300/min
    overrides:
      - {when: {method: [POST, PUT, PATCH, DELETE]}, cost: 5}
    headers: ietf

  in-flight:
    key: caller.id
    algorithm: concurrency
    max: 10
    retry_after: 2s
    headers: none

replies:
  limited:
    body: {error: rate_limited, limit: "{name}", retry_after: "{retry_after}"}

# A starting point for a fleet. The variables come from catraca.env, and ADMIN_TOKEN from a secret.
listen: ${LISTEN}
upstream: ${UPSTREAM_URL}
trusted_proxies: ${TRUSTED_PROXIES:-}

store:
  url: ${REDIS_URL}
  fail_closed: ${RATE_LIMIT_FAIL_CLOSED:-false}

admin:
  listen: ${ADMIN_LISTEN:-127.0.0.1:9090}
  token: ${ADMIN_TOKEN}

limits:
  per-address:
    rate: 600/min
  mutations:
    when: {method: [POST, PUT, PATCH, DELETE]}
    rate: 120/min
    fail_closed: ${MUTATION_RATE_LIMIT_FAIL_CLOSED:-false}

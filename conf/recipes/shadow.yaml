# Trying a stricter limit beside the one in force. Remove `shadow` and reload to enforce it.
listen: ${LISTEN:-127.0.0.1:8080}
upstream: ${UPSTREAM_URL:-http://127.0.0.1:3000}
store:
  url: ${REDIS_URL:-memory}
admin:
  listen: ${ADMIN_LISTEN:-127.0.0.1:9090}
  token: ${ADMIN_TOKEN}
access_log: stdout

limits:
  current:
    rate: 600/hour burst 20

  stricter:
    rate: 120/hour burst 5
    shadow: true

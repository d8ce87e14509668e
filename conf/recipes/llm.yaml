# An LLM API: requests and tokens a minute, for each key and model.
listen: ${LISTEN:-127.0.0.1:8080}
upstream: ${UPSTREAM_URL:-http://127.0.0.1:3000}
store:
  url: ${REDIS_URL:-memory}

callers:
  key: {from: bearer, lookup: none}           # the upstream checks the key

limits:
  requests:
    when: &chat {method: POST, path: /v1/chat/completions}
    key: caller.id
    rate_by: body.model
    rates:
      small: 500/min
      large: 20/min
    rate: 10/min                              # each other model
    headers:
      X-RateLimit-Limit-Requests: "{limit}"
      X-RateLimit-Remaining-Requests: "{remaining}"

  tokens:
    when: *chat
    key: caller.id
    counts: {json: /usage/total_tokens}
    rate_by: body.model
    rates:
      small: 200000/min
      large: 30000/min
    rate: 10000/min
    headers:
      X-RateLimit-Limit-Tokens: "{limit}"
      X-RateLimit-Remaining-Tokens: "{remaining}"

replies:
  limited:
    body:
      error:
        type: "{name}"
        code: rate_limit_exceeded
        message: "{body.model} allows {limit} {name} a minute. Try again in {retry_after} s."

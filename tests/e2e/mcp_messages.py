"""JSON-RPC messages, and a small MCP server to put behind the gateway."""

import json

from harness import Reply

EVENTS = {"Content-Type": "text/event-stream"}


def call(id, tool, **arguments):
    message = {"jsonrpc": "2.0", "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
    return message if id is None else message | {"id": id}


def ping(id):
    return {"jsonrpc": "2.0", "id": id, "method": "ping"}


def result(id, **members):
    return {"jsonrpc": "2.0", "id": id, "result": members}


def event(value):
    return f"data: {json.dumps(value)}\n\n"


def events_in(response):
    return [json.loads(line[5:]) for line in response.text.splitlines() if line.startswith("data:")]


def refusal_in(message):
    """The reply body inside a refused call's result."""
    assert message["result"]["isError"] is True
    return json.loads(message["result"]["content"][0]["text"])


def server(answer=lambda message: result(message["id"]), streams=False):
    """For `origin.on`: gives each request in a body its `answer`, as JSON or as events."""
    def serve(request):
        sent = request.json() if request.body else []
        is_batch = isinstance(sent, list)
        answers = [answer(message) for message in (sent if is_batch else [sent]) if "id" in message]
        if not answers:
            return Reply(202)
        if streams:
            return Reply(headers=EVENTS, body=map(event, answers))
        return Reply(json=answers if is_batch else answers[0])

    return serve

"""Calls to language models: what `counts: llm` adds to passing them unread."""

import json
import random
from dataclasses import dataclass, replace

from .contestants import Catraca
from .traffic import MIB, Traffic

EVENTS = 1000
WORDS = ("the renewal is due on Monday and their account has three open deals which we should review before "
         "anyone calls").split()
USAGE = {"prompt_tokens": 20, "completion_tokens": 1000, "total_tokens": 1020}


@dataclass(frozen=True)
class Counting(Catraca):
    reports_count = False

    def rules(self, stage):
        rules = super().rules(stage)
        rules["limits"]["token"] |= {"counts": "llm", "rate": "1000000000000/day", "rate_by": "body.model",
                                     "rates": {"small": "1000/day"}}
        del rules["limits"]["token"]["count_refused"]
        return rules


def word(number):
    return f" {WORDS[number % len(WORDS)]}"


def compact(value):
    return json.dumps(value, separators=(",", ":"))


def call(path="/v1/chat/completions", messages=({"role": "user", "content": "Hello"},), **options):
    body = {"model": "large", "max_tokens": EVENTS, **options, "messages": messages}
    answer = compact({"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": "large",
                      "choices": [{"index": 0, "message": {"role": "assistant", "content": " ".join(WORDS)},
                                   "finish_reason": "stop"}], "usage": USAGE})
    return Traffic(method="POST", path=path, body=compact(body), callers=1000, answer_bytes=len(answer),
                   answer="HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n"
                          f"Content-Length: {len(answer)}\r\n\r\n{answer}")


def text(chooser, lines):
    """One line in five is code, full of quotes."""
    def line():
        words = chooser.choices(WORDS, k=chooser.randint(4, 24))
        return " ".join(words) if chooser.random() < 0.8 else f'    {words[0]}["{words[1]}"] = "{words[2]}"'

    return "\n".join(line() for _ in range(lines))


def conversation(next_messages, **options):
    """A request of 1 MiB."""
    chooser, messages, size = random.Random(1), [], 0
    while size < MIB:
        more = next_messages(chooser)
        messages += more
        size += len(compact(more))
    return replace(call(messages=messages, **options), callers=20, connections=16)


def prompt(lines):
    return conversation(lambda chooser: [{"role": "user", "content": text(chooser, lines)}])


def agent_prompt():
    """In Anthropic's format: a remark and a call to a tool, then its result."""
    def step(chooser):
        name = f"toolu_{chooser.getrandbits(96):024x}"
        use = {"type": "tool_use", "id": name, "name": "search", "input": {"query": text(chooser, 1), "n": 3}}
        output = text(chooser, chooser.randint(1, 20))
        result = {"type": "tool_result", "tool_use_id": name, "content": output}
        return [{"role": "assistant", "content": [{"type": "text", "text": text(chooser, 1)}, use]},
                {"role": "user", "content": [result]}]

    return conversation(step, path="/v1/messages")


def streamed(traffic, events, hidden=""):
    """Each event is a chunk of its own. They come all at once, so that no waiting hides what they cost."""
    chunks = "".join(f"{len(event):x}\r\n{event}\r\n" for event in [*events, ""])
    return replace(traffic, callers=100, connections=16, answer_bytes=sum(map(len, events)) - len(hidden),
                   answer="HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
                          f"Transfer-Encoding: chunked\r\n\r\n{chunks}")


def paced(traffic):
    """Each event comes in a packet of its own, as a model writes them, though far sooner after the last."""
    return replace(traffic, think=0.1, connections=4, callers=10, stretch=3)


def openai_stream(hidden=False):
    """The client does not ask for the usage. The origin sends it all the same, as if the gateway had."""
    def event(choices, usage=None):
        return "data: " + compact({
            "id": "chatcmpl-9f8e7d6c5b4a39281706f5e4d3c2b", "object": "chat.completion.chunk",
            "created": 1790000000, "model": "large", "system_fingerprint": "fp_0123456789",
            "choices": choices, "usage": usage}) + "\n\n"

    words = [event([{"index": 0, "delta": {"content": word(n)}, "finish_reason": None}])
             for n in range(EVENTS)]
    return streamed(call(stream=True), [*words, event([], USAGE), "data: [DONE]\n\n"],
                    event([], USAGE) if hidden else "")


def anthropic_stream():
    values = [{"type": "message_start", "message": {"usage": {"input_tokens": 20, "output_tokens": 1}}},
              *({"type": "content_block_delta", "index": 0,
                 "delta": {"type": "text_delta", "text": word(n)}} for n in range(EVENTS)),
              {"type": "message_delta", "usage": {"output_tokens": EVENTS}}, {"type": "message_stop"}]
    return streamed(call("/v1/messages", stream=True),
                    [f"event: {value['type']}\ndata: {compact(value)}\n\n" for value in values])


def gemini_stream():
    """Every event reports the usage so far."""
    values = [{"candidates": [{"content": {"parts": [{"text": word(n)}], "role": "model"}}],
               "usageMetadata": {"promptTokenCount": 20, "candidatesTokenCount": n,
                                 "totalTokenCount": 20 + n},
               "modelVersion": "large", "responseId": "9f8e7d6c5b4a39281706f5"} for n in range(EVENTS)]
    return streamed(call("/v1beta/models/large:streamGenerateContent?alt=sse"),
                    [f"data: {compact(value)}\r\n\r\n" for value in values])

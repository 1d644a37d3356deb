"""An OpenAI-compatible server on loopback that refuses what each provider is known to refuse."""

import json
import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.fakes import job_of, stated_facts

TOO_LONG = {
    "openai": lambda n, m: {
        "code": "context_length_exceeded",
        "message": f"This model's maximum context length is {n} tokens. You sent {m} tokens.",
    },
    "deepseek": lambda n, m: {
        "code": "invalid_request_error",
        "message": f"This model's maximum context length is {n} tokens. You requested {m} tokens.",
    },
    "vllm": lambda n, m: {
        "message": f"This model's maximum context length is {n} tokens. You have {n + 1} tokens."
    },
    "dashscope": lambda n, m: {
        "code": "invalid_parameter_error",
        "message": f"<400> InternalError.Algo: Range of input length should be [1, {n}]",
    },
    "llamacpp": lambda n, m: {
        "type": "exceed_context_size_error",
        "message": f"request ({m} tokens) exceeds the available context size ({n} tokens)",
    },
}
PROFILES = [*TOO_LONG, "ollama"]


class Refusal(Exception):
    def __init__(self, status, **error):
        self.status, self.error = status, error


@dataclass
class Reply:
    text: str = ""
    tool_calls: list = field(default_factory=list)
    finish: str | None = "stop"  # None cuts the stream short.
    stream_error: dict | None = None


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(b.get("text", "") for b in content)


def tokens(messages):
    """Four ASCII characters to a token, and one for every other character."""
    text = "".join(text_of(message) for message in messages)
    narrow = len(text.encode("ascii", "ignore"))
    return narrow // 4 + len(text) - narrow + 4 * len(messages)


def job(body):
    return job_of(text_of(body["messages"][0]))


def usual_answer(body):
    if job(body) == "extract":
        return stated_facts(text_of(body["messages"][-1]))
    return "Fine, thank you." if job(body) == "reply" else "They talked."


class Provider(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, profile="openai", window=1_000_000):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.profile, self.window = profile, window
        self.answer, self.states_window = usual_answer, True
        self.delay = 0  # Seconds after each line of an answer.
        self.thought = "Let me ponder."
        self.vision = profile != "deepseek"
        self.bodies, self.headers, self.refusals = [], [], []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """A client that cancels hangs up."""

    def sent(self, wanted="reply"):
        return [body for body in self.bodies if job(body) == wanted]

    def model(self):
        prefix = self.profile if self.profile in ("deepseek", "dashscope", "ollama") else "openai"
        return f"{prefix}:test-model"

    def thinks(self, body):
        return {
            "deepseek": body.get("thinking") != {"type": "disabled"},
            "dashscope": body.get("enable_thinking") is not False,
            "ollama": body.get("reasoning_effort") != "none",
            "vllm": True,
        }.get(self.profile, False)

    def check(self, body):
        messages = body["messages"]
        shape = "".join(message["role"][0] for message in messages)
        _demand(re.fullmatch(r"s?(u(at+)*a)*u(at+)*", shape), f"roles must alternate: {shape}")
        waiting = []
        for message in messages:
            if message["role"] == "tool":
                _demand(message["tool_call_id"] in waiting, "a tool result without its call")
                waiting.remove(message["tool_call_id"])
                continue
            _demand(not waiting, "a tool call without its result")
            waiting = [call["id"] for call in message.get("tool_calls", ())]
            _demand(message["content"] or waiting, "empty content")
            _demand(re.fullmatch(r"[\w-]*", message.get("name", ""), re.ASCII), "invalid name")
            for block in message["content"] if isinstance(message["content"], list) else ():
                known = ("text", "image_url") if self.vision else ("text",)
                _demand(block["type"] in known, f"unknown variant `{block['type']}`")
                if self.profile == "ollama" and block["type"] == "image_url":
                    _demand(block["image_url"]["url"].startswith("data:"), "invalid image input")
            if self.profile == "deepseek" and body.get("tools") and self.thinks(body):
                missing = message["role"] == "assistant" and "reasoning_content" not in message
                _demand(not missing, "reasoning_content must be passed back")
        self._check_options(body)

    def _check_options(self, body):
        kind = body.get("response_format", {}).get("type")
        if self.profile in ("deepseek", "dashscope"):
            _demand(kind != "json_schema", "this response_format type is unavailable")
            _demand(not kind or "json" in json.dumps(body["messages"]).lower(), "say json")
            _demand(not isinstance(body.get("tool_choice"), dict), "no forced tools")
        if self.profile == "dashscope":
            _demand(body.get("stream") or not self.thinks(body), "thinking needs a stream")
        if self.profile == "openai":
            unknown = {"thinking", "enable_thinking", "chat_template_kwargs"} & set(body)
            _demand(not unknown, f"unrecognized request argument: {unknown}")

    def read(self, body):
        """How many tokens the server takes in."""
        messages = list(body["messages"])
        if self.profile == "ollama":
            while tokens(messages) > self.window and len(messages) > 2:
                del messages[1]
            return min(tokens(messages), self.window)
        size = tokens(messages)
        if self.profile in ("deepseek", "vllm"):
            size += body.get("max_tokens") or 0
        if size > self.window:
            raise Refusal(400, **TOO_LONG[self.profile](self.window, size))
        return tokens(messages)


def _demand(condition, message):
    if not condition:
        raise Refusal(400, type="invalid_request_error", message=message)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_GET(self):
        if self.server.profile != "ollama" or not self.server.states_window:
            return self._send(404, "{}")
        loaded = {"name": "test-model:latest", "context_length": self.server.window}
        return self._send(200, json.dumps({"models": [loaded]}))

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.bodies.append(body)
        server.headers.append({name.lower(): value for name, value in self.headers.items()})
        try:
            server.check(body)
            usage = {"prompt_tokens": server.read(body), "completion_tokens": 5, "total_tokens": 0}
            reply = server.answer(body)
        except Refusal as refusal:
            server.refusals.append(refusal.error)
            return self._send(refusal.status, json.dumps({"error": refusal.error}))
        usage["prompt_tokens_details"] = {"cached_tokens": 7}
        reply = Reply(reply) if isinstance(reply, str) else reply
        message = self._message(reply, body)
        if body.get("stream"):
            return self._send(200, self._events(reply, message, usage, body), "text/event-stream")
        choice = {"index": 0, "message": message, "finish_reason": reply.finish}
        return self._send(200, json.dumps({"id": "same", "choices": [choice], "usage": usage}))

    def _message(self, reply, body):
        message = {"role": "assistant", "content": reply.text}
        if self.server.thinks(body) and self.server.profile == "vllm":
            message["content"] = f"<think>\n{self.server.thought}\n</think>\n\n{reply.text}"
        elif self.server.thinks(body):
            name = "reasoning" if self.server.profile == "ollama" else "reasoning_content"
            message[name] = self.server.thought
        if reply.tool_calls:
            message["tool_calls"] = [
                {"index": i, "id": f"call_{i}", "type": "function", "function": function}
                for i, function in enumerate(reply.tool_calls)
            ]
        return message

    def _events(self, reply, message, usage, body):
        text = message.pop("content")
        deltas = [message, *({"content": text[i : i + 3]} for i in range(0, len(text), 3))]
        events = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        if reply.stream_error:
            events.append({"error": reply.stream_error})
        elif reply.finish:
            events.append({"choices": [{"index": 0, "delta": {}, "finish_reason": reply.finish}]})
            if body.get("stream_options", {}).get("include_usage"):
                events.append({"choices": [], "usage": usage})
        lines = [f"data: {json.dumps({'id': 'same', **event})}\n\n" for event in events]
        return "".join(lines) + ("data: [DONE]\n\n" if reply.finish else "")

    def _send(self, status, text, kind="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.encode())))
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        with suppress(ConnectionError):  # The client may stop reading a slow stream.
            for line in text.encode().splitlines(True) if self.server.delay else [text.encode()]:
                self.wfile.write(line)
                time.sleep(self.server.delay)

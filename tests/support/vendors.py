"""Each vendor's real LangChain model, with a loopback stand-in that speaks its wire format."""

import json
import threading
from collections.abc import Callable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from langchain_anthropic import ChatAnthropic
from langchain_aws import ChatBedrockConverse
from langchain_deepseek import ChatDeepSeek
from langchain_google_genai import ChatGoogleGenerativeAI
from langchain_ollama import ChatOllama
from langchain_openai import ChatOpenAI

KEY = "dummy-key"
SIGNATURE = "U0lHTkVE"
ARGUMENTS = {"city": "Paris"}


class StandIn(ThreadingHTTPServer):
    """`answer` takes a request's body. It gives JSON, a list of events, or a status with JSON."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.bodies, self.answer = [], None
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def play(self, *answers):
        script = iter(answers)
        self.answer = lambda body: next(script)

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_POST(self):
        self.server.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        answer = self.server.answer(self.server.bodies[-1])
        status, answer = answer if isinstance(answer, tuple) else (200, answer)
        is_stream = isinstance(answer, list)
        text = "".join(map(_event, answer)) if is_stream else json.dumps(answer) + "\n"
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream" if is_stream else "application/json")
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())


def _event(data):
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n"


def chat_completion(text="", finish="stop", **message):
    choice = {"index": 0, "message": {"role": "assistant", "content": text, **message}}
    return {"id": "c", "model": "m", "choices": [choice | {"finish_reason": finish}]}


def function_call(**more):
    function = {"name": "weather", "arguments": json.dumps(ARGUMENTS)}
    return {"id": "call_1", "type": "function", "function": function, **more}


def response(*output, status="completed", **more):
    return {
        "id": "resp_1",
        "object": "response",
        "model": "m",
        "status": status,
        "output": output,
        **more,
    }


def output_message(text, **more):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": "msg_1", "role": "assistant", "content": content, **more}


def claude(*content, stop="end_turn", tokens=10):
    usage = {"input_tokens": tokens, "output_tokens": 5}
    header = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude"}
    return header | {"content": content, "stop_reason": stop, "usage": usage}


def text_block(text):
    return {"type": "text", "text": text}


def gemini(*parts, finish="STOP"):
    return {"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": finish}]}


def bedrock(*content, stop="end_turn"):
    usage = {"inputTokens": 10, "outputTokens": 5, "totalTokens": 15}
    output = {"message": {"role": "assistant", "content": content}}
    return {"output": output, "stopReason": stop, "usage": usage, "metrics": {"latencyMs": 1}}


def ollama(text="", done=True, **message):
    ending = {"done": True, "done_reason": "stop"} if done else {"done": False}
    return {"model": "m", "message": {"role": "assistant", "content": text, **message}, **ending}


def openai_error(status, message, **more):
    return status, {"error": {"message": message, **more}}


@dataclass(frozen=True)
class Vendor:
    model: Callable  # Of the stand-in's URL, and any options.
    say: Callable
    call: dict  # A reply that thinks, where the vendor can, and calls the weather tool.
    error: Callable = openai_error


def _openai(url, **options):
    return ChatOpenAI(**{"model": "gpt-5.2", **options}, base_url=url, api_key=KEY, max_retries=0)


VENDORS = {
    "openai": Vendor(
        _openai, chat_completion, chat_completion(finish="tool_calls", tool_calls=[function_call()])
    ),
    "responses": Vendor(
        lambda url, **options: _openai(url, use_responses_api=True, **options),
        lambda text: response(output_message(text, phase="final_answer")),
        response(
            {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": SIGNATURE},
            output_message("Checking.", phase="commentary"),
            {
                "type": "function_call",
                "id": "fc_1",
                "call_id": "call_1",
                **function_call()["function"],
            },
            id="resp_0",
        ),
    ),
    "anthropic": Vendor(
        lambda url, **options: ChatAnthropic(
            model="claude-sonnet-4-5",
            base_url=url,
            api_key=KEY,
            max_retries=0,
            max_tokens=99,
            **options,
        ),
        lambda text: claude(text_block(text)),
        claude(
            {"type": "thinking", "thinking": "Hm.", "signature": SIGNATURE},
            {"type": "tool_use", "id": "toolu_1", "name": "weather", "input": ARGUMENTS},
            stop="tool_use",
        ),
        lambda status, message: (status, {"type": "error", "error": {"message": message}}),
    ),
    "gemini": Vendor(
        lambda url, **options: ChatGoogleGenerativeAI(
            model="gemini-3-pro-preview",
            base_url=url,
            api_key=KEY,
            max_retries=1,
            vertexai=False,
            **options,
        ),
        lambda text: gemini({"text": text}),
        gemini(
            {
                "functionCall": {"name": "weather", "args": ARGUMENTS, "id": "1"},
                "thoughtSignature": SIGNATURE,
            }
        ),
        lambda status, message: openai_error(status, message, code=status),
    ),
    "bedrock": Vendor(
        lambda url, **options: ChatBedrockConverse(
            model="anthropic.claude-sonnet-4-5-20250929-v1:0",
            endpoint_url=url,
            region_name="us-east-1",
            aws_access_key_id=KEY,
            aws_secret_access_key=KEY,
            **options,
        ),
        lambda text: bedrock({"text": text}),
        bedrock(
            {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": SIGNATURE}}},
            {"toolUse": {"toolUseId": "t1", "name": "weather", "input": ARGUMENTS}},
            stop="tool_use",
        ),
        lambda status, message: (status, {"__type": "ValidationException", "message": message}),
    ),
    "ollama": Vendor(
        lambda url, **options: ChatOllama(model="qwen3", base_url=url, reasoning=True, **options),
        ollama,
        ollama(
            thinking="Hm.", tool_calls=[{"function": {"name": "weather", "arguments": ARGUMENTS}}]
        ),
        lambda status, message: (status, {"error": message}),
    ),
    "deepseek": Vendor(
        lambda url, **options: ChatDeepSeek(
            model="deepseek-flash", api_base=url, api_key=KEY, max_retries=0, **options
        ),
        chat_completion,
        chat_completion(finish="tool_calls", reasoning_content="Hm.", tool_calls=[function_call()]),
    ),
}

"""Plays an agent CLI, by the name it is run under. tests/live holds the real ones to the same.

Each prompt takes the next step from NAME.steps. All that it is given is logged in NAME.log.
"""

import json
import os
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

NAME, ARGS = Path(sys.argv[0]).name, sys.argv[1:]
stored = []  # opencode's messages


def log(**entry):
    with Path(f"{sys.argv[0]}.log").open("a") as file:
        print(json.dumps({"pid": os.getpid(), **entry}), file=file)


def emit(**event):
    print(json.dumps(event), flush=True)


def after(flag):
    return ARGS[ARGS.index(flag) + 1]


def next_step():
    path = Path(f"{sys.argv[0]}.steps")
    step, *rest = json.loads(path.read_text()) or [{"text": "Monday"}]
    path.write_text(json.dumps(rest))
    if "exit" in step:
        sys.exit(step["exit"])
    time.sleep(step.get("sleep", 0))
    return step


def claude(step):
    def message(id, text, reason, *blocks):
        emit(type="stream_event", event={"type": "message_start"})
        for piece in (text[:3], text[3:]):
            emit(type="stream_event", event={"delta": {"type": "text_delta", "text": piece}})
        content = [{"type": "text", "text": text}, *blocks]
        emit(type="assistant", message={"id": id, "content": content})
        emit(type="stream_event", event={"delta": {"stop_reason": reason}})

    if "remark" in step:
        message(0, step["remark"], "tool_use", {"type": "tool_use"})
        emit(type="user")
    message(1, step["text"], "max_tokens" if "cut" in step else "end_turn")
    while "hold" in step and not Path(step["hold"]).exists():
        time.sleep(0.01)
    if "cut" in step:
        emit(type="user")
        message(2, "The rest.", "end_turn")
    usage = {"input_tokens": 60, "cache_read_input_tokens": 40, "output_tokens": 7}
    result = step.get("error", step["text"])
    emit(type="result", result=result, is_error="error" in step, usage=usage)


def codex(step):
    def tell(method, **params):
        emit(method=method, params={"threadId": "t", **params})

    def message(text):
        tell("item/started", item={"type": "agentMessage"})
        for piece in (text[:3], text[3:]):
            tell("item/agentMessage/delta", delta=piece)
        tell("item/completed", item={"type": "agentMessage", "text": text})
        total = {"inputTokens": 100, "cachedInputTokens": 40, "outputTokens": 7}
        tell("thread/tokenUsage/updated", tokenUsage={"total": total})

    if "remark" in step:
        message(step["remark"])
    message(step["text"])
    error = step.get("error") or ("cut" in step and "Incomplete: max_output_tokens")
    status = "failed" if error else "completed"
    tell("turn/completed", turn={"status": status, "error": {"message": error}})


def acp(step):
    def update(kind, **fields):
        change = {"sessionUpdate": kind, **fields}
        emit(method="session/update", params={"sessionId": "s", "update": change})

    if "remark" in step:
        update("agent_message_chunk", content={"text": step["remark"]})
        update("tool_call")
    if "ask" in step:
        emit(id="asked", method="session/request_permission", params=step["ask"])
        step["text"] = json.loads(input())["result"]["outcome"]["optionId"]
    for piece in (step["text"][:3], step["text"][3:]):
        update("agent_message_chunk", content={"text": piece})
    if "--record-responses" in ARGS:
        chunk = {"candidates": [{"finishReason": "MAX_TOKENS" if "cut" in step else "STOP"}]}
        entry = {"method": "generateContentStream", "response": [chunk]}
        Path(after("--record-responses")).write_text(json.dumps(entry))
    tokens = {"input": 60, "output": 7, "reasoning": 0, "cache": {"read": 40, "write": 0}}
    finish = "length" if "cut" in step else "stop"
    info = {"role": "assistant", "finish": finish, "tokens": tokens, "cost": 0}
    stored[:] = [{"info": info, "parts": [{"type": "text", "text": step["text"]}]}]
    if "error" in step:
        return {"error": {"message": step["error"]}}
    usage = {"inputTokens": 100, "cachedReadTokens": 40, "outputTokens": 7}
    return {"result": {"stopReason": "end_turn", "usage": usage}}


class Messages(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(stored).encode())


def main():
    files = {arg: Path(arg).read_text() for arg in ARGS if arg[:1] == "/" and Path(arg).is_file()}
    log(args=ARGS, env=dict(os.environ), cwd=str(Path.cwd()), files=files)
    print("An update is ready.")
    config = json.loads(os.environ.get("OPENCODE_CONFIG_CONTENT", "{}"))
    chosen = {"model": config.get("model"), "mode": config.get("default_agent")}
    options = [{"id": id, "currentValue": value} for id, value in chosen.items()]
    if "--port" in ARGS:
        server = HTTPServer(("127.0.0.1", int(after("--port"))), Messages)
        threading.Thread(target=server.serve_forever, daemon=True).start()
    for line in sys.stdin:
        request = json.loads(line)
        log(got=request)
        if request.get("type") == "user":
            claude(next_step())
        elif request.get("method") == "session/prompt":
            emit(id=request["id"], **acp(next_step()))
        elif "id" in request:
            result = {"thread": {"id": "t"}, "sessionId": "s", "configOptions": options}
            emit(id=request["id"], result=result)
            if request["method"] == "turn/start":
                codex(next_step())
    time.sleep(60)  # like a CLI that hangs at its exit


main()

"""Keeping a chat tool's result to what every host passes whole. The `read` tool gives the rest."""

from amp_cli.tools import MAX_RESULT_BYTES, Result, fitting, json_size, page

GOAL_SEQ = 0
_NOTICE_BYTES = 300
_ENTRY_BYTES = 40
_LISTED_CHARS = 200


def fitted(result: Result) -> Result:
    """Return a result with its oldest messages left out and its long texts cut, and saying so."""
    if json_size(result) <= MAX_RESULT_BYTES:
        return result
    if "chats" in result:
        brief = (one | {"prompt": one["prompt"][:_LISTED_CHARS]} for one in result["chats"])
        return result | fitting("chats", brief, len(result["chats"]))
    return _cut(result) if "messages" in result else result


def _cut(result: Result) -> Result:
    result, given = dict(result), result["messages"]
    messages: list[Result] = []
    result["messages"], spent = messages, 0
    for message in reversed(given):
        spent += json_size(message | {"body": ""}) + _ENTRY_BYTES
        if messages and spent > MAX_RESULT_BYTES // 3:
            break
        messages.insert(0, dict(message))

    # Where each text is, with the arguments by which `read` finds it.
    texts: list[tuple[Result, str, Result]] = [(m, "body", {"seq": m["seq"]}) for m in messages]
    texts += [(result, "prompt", {"seq": GOAL_SEQ})] * ("prompt" in result)
    texts += [(result, "result", {})] * ("result" in result)
    whole = [(holder[key], holder, key, where) for holder, key, where in texts]
    for holder, key, _ in texts:
        holder[key] = ""
    room = MAX_RESULT_BYTES - json_size(result) - _NOTICE_BYTES - _ENTRY_BYTES * len(texts)
    rest = []
    whole.sort(key=lambda one: len(one[0]))  # what a short text leaves over goes to the longer ones
    for done, (text, holder, key, where) in enumerate(whole):
        part = page(text, 0, max(room // (len(whole) - done), 2))
        if key == "result" and part["next_offset"] is not None:
            del holder[key]  # a part must never pass for what was agreed
            rest.append(where | {"offset": 0})
            continue
        holder[key] = part["text"]
        room -= json_size(part["text"])
        if part["next_offset"] is not None:
            rest.append(where | {"offset": part["next_offset"]})

    if len(messages) < len(given):
        first = messages[0]["seq"]
        result["next"] = f"Messages before seq {first} are left out: `read` them. {result['next']}"
    if rest:
        result["rest"] = rest
        result["next"] = f"Text is cut: first `read` each entry of `rest`. {result['next']}"
    return result

"""What an imported entry says of its call, in the terms in which `runmeter journal` shows any journal."""

from collections.abc import Mapping
from typing import Any

import msgspec

from runmeter_common.formatting import json_object

_STATES = {
    "apply": "in flight",
    "reply_to_parent": "finished",
    "terminate": "finished",
    "cancel": "stopped",
    "error": "failed",
}


def call_state(row: Mapping[str, Any]) -> dict[str, Any]:
    """The `type`, `call`, `state` and `result` of a row of `journal_entries`. Empty for another tool's."""
    if "wfid" not in (data := json_object(row["data"])):
        return {}
    kind, state, result = row["type"], None, None
    if row["step"]:
        is_answer = kind == "reply" and data.get("expression") == "participant"
        state = "finished" if is_answer else _STATES.get(kind)
    if (row["message"] or "").startswith("OpenWFE::PausedError"):
        kind, state = "held", state and "held"
    if state == "finished" and "workitem" in data:
        result = msgspec.Raw(msgspec.json.encode(data["workitem"]))
    call = str(data["wfid"]), str(data.get("expression_id"))
    return {"type": kind, "call": call, "state": state, "result": result}

"""The public data sets, which you supply.

LoCoMo: Maharana et al., 2024, CC BY-NC 4.0. BEAM: Tavakoli et al., 2025. RealMemBench: Bian et al.,
2026, Apache-2.0. Each is labelled by its authors. The first conversations of each are for tuning,
and the others are held out.

realmem2.json is a list of people, each a list of threads with an `id`, a `date` and `messages`. A
user message's `gold` lists the ids of the threads that its answer needs.
"""

import argparse
import json
import re
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

TUNED_ON = {"LoCoMo": 5, "BEAM": 2}


@dataclass
class Conversation:
    messages: list[BaseMessage]
    questions: list[tuple[str, list[str]]]  # Each with the texts of its evidence.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", type=Path, help="the folder with locomo10.json, beam5.json and realmem2.json"
    )


def both(folder: Path) -> dict[str, list[Conversation]]:
    return {"LoCoMo": locomo(folder), "BEAM": beam(folder)}


def locomo(folder: Path) -> list[Conversation]:
    """With the questions of categories 1 to 4."""
    return [_of_locomo(sample) for sample in json.loads((folder / "locomo10.json").read_bytes())]


def locomo_texts(folder: Path) -> list[str]:
    """All its messages end to end, as one long chat."""
    return [message.text for talk in locomo(folder) for message in talk.messages]


def beam(folder: Path) -> list[Conversation]:
    """A list of chats, each with `messages`, and `questions` whose `gold` indexes those."""
    return [
        Conversation(
            [(HumanMessage if m["role"] == "user" else AIMessage)(m["content"]) for m in said],
            [(q["question"], [said[n]["content"] for n in q["gold"]]) for q in chat["questions"]],
        )
        for chat in json.loads((folder / "beam5.json").read_bytes())
        for said in [chat["messages"]]
    ]


def _of_locomo(sample: dict[str, Any]) -> Conversation:
    talk = sample["conversation"]
    messages: dict[str, BaseMessage] = {}
    for number in sorted(int(key[8:]) for key in talk if re.fullmatch(r"session_\d+", key)):
        time = datetime.strptime(talk[f"session_{number}_date_time"], "%I:%M %p on %d %B, %Y")
        for line in talk[f"session_{number}"]:
            caption = f" [image: {line['blip_caption']}]" if line.get("blip_caption") else ""
            kind = HumanMessage if line["speaker"] == talk["speaker_a"] else AIMessage
            messages[line["dia_id"]] = kind(
                line["text"] + caption,
                name=line["speaker"],
                response_metadata={"created_at": time.isoformat()},
            )
    questions = []
    for item in sample["qa"]:
        cited = re.findall(r"D:?(\d+):(\d+)", " ".join(item["evidence"]))
        keys = (f"D{int(session)}:{int(line)}" for session, line in cited)
        gold = [messages[key].text for key in dict.fromkeys(keys) if key in messages]
        if item["category"] <= 4 and gold:
            questions.append((item["question"], gold))
    return Conversation(list(messages.values()), questions)

"""Recall on LoCoMo (Maharana et al., 2024; CC BY-NC 4.0), categories 1 to 4.

The ranking's constants were chosen on the first five conversations. The others are held out.
"""

import argparse
import json
import re
from datetime import datetime
from pathlib import Path
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from benchmarks.common import conclude, table
from benchmarks.evidence import (
    Conversation,
    MiniLM,
    last_messages,
    percent,
    plain_bm25,
    score,
    with_chatkeep,
)


def load(path: Path) -> list[Conversation]:
    return [_conversation(sample) for sample in json.loads(path.read_bytes())]


def _conversation(sample: dict[str, Any]) -> Conversation:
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="locomo10.json")
    parser.add_argument("--minilm", action="store_true", help="also with embeddings")
    parser.add_argument("--postgres", action="store_true", help="also on a server of its own")
    arguments = parser.parse_args()
    conversations = load(arguments.path)
    methods = {
        "Last messages": last_messages,
        "Plain BM25": plain_bm25,
        "chatkeep": with_chatkeep(),
    }
    if arguments.minilm:
        methods["chatkeep with MiniLM"] = with_chatkeep(embeddings=MiniLM())
    scores = {name: [score(method, c) for c in conversations] for name, method in methods.items()}
    targets = {"at least 87% without embeddings": percent(scores["chatkeep"]) >= 87}
    if arguments.postgres:
        from tests.support.servers import Postgres

        with Postgres() as server:
            there = [score(with_chatkeep(server.url()), c) for c in conversations]
        scores["chatkeep on PostgreSQL"] = there
        targets["PostgreSQL within a point"] = (
            abs(percent(there) - percent(scores["chatkeep"])) <= 1
        )
    print(sum(len(c.questions) for c in conversations), "questions")
    table(
        ("", "Tuned on", "Held out", "All"),
        (
            (name, *(f"{percent(part)}%" for part in (s[:5], s[5:], s)))
            for name, s in scores.items()
        ),
    )
    conclude(targets)


if __name__ == "__main__":
    main()

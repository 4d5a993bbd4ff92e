"""An ordinary Faust app that follows runs as they start and end.

RUNMETER_KAFKA=local python examples/faust_agent.py worker
"""

import sys
from collections import Counter

import faust

from runmeter_common.settings import Settings


class RunNotice(faust.Record):
    """The fields that this app uses. docs/subscriptions.md lists them all."""

    id: str
    event: str
    status: str
    job: str | None = None
    message: str | None = None
    meters: dict | None = None


kafka = Settings.load().kafka or sys.exit("set RUNMETER_KAFKA")  # with the local Kafka's login
login = faust.SASLCredentials(
    username=kafka.get("sasl.username"),
    password=kafka.get("sasl.password"),
    mechanism=kafka.get("sasl.mechanism"),
)
app = faust.App(
    "run-follower",
    broker=[f"kafka://{server}" for server in kafka["bootstrap.servers"].split(",")],
    broker_credentials=login if "sasl.username" in kafka else None,
    web_enabled=False,
    worker_redirect_stdouts=False,
    topic_disable_leader=True,
)
notices = app.topic("runmeter.runs", key_type=str, key_serializer="raw", value_type=RunNotice)


@app.agent(notices)
async def follow(stream):
    # A notice may come twice. Work that must not be repeated should remember `notice.id`.
    failures = Counter()
    async for notice in stream.filter(lambda notice: notice.event == "end"):
        if notice.status == "success":
            del failures[notice.job]
            print(f"{notice.job} succeeded: {notice.meters}", flush=True)
        else:
            failures[notice.job] += 1
            print(
                f"{notice.job} ended in {notice.status} ({failures[notice.job]} in a row): {notice.message}",
                flush=True,
            )


if __name__ == "__main__":
    app.main()

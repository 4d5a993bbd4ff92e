"""Journals of task calls, and replays that resume a job from them. See docs/replay.md."""

"""A decorated generator keeps its own steps and meters, and leaves its caller's alone."""

import asyncio
import gc

import pytest

import runmeter


@runmeter.step
def extract():
    with runmeter.step("page"):
        for row in range(3):
            runmeter.meter("read").add()
            yield row


@runmeter.step("extract")
async def extract_async():
    with runmeter.step("page"):
        for row in range(3):
            await asyncio.sleep(0)
            runmeter.meter("read").add()
            yield row


def write():
    runmeter.meter("seen").add()
    with runmeter.step("write"):
        runmeter.meter("written").add()


def test_interleaved_and_abandoned_generators(captured):
    with runmeter.run("job") as run:
        for _ in zip(extract(), extract(), strict=True):
            write()
        with run.step("peek"):
            next(rows := extract())
        with run.step("later") as later:
            del rows
            assert runmeter.current() is later
    assert captured.run().meters == {
        "extract/page/read": 6,
        "seen": 3,
        "write/written": 3,
        "peek/extract/page/read": 1,
    }
    assert captured.run().steps["peek/extract"] == "stopped"


def test_interleaved_and_abandoned_async_generators(captured, caplog):
    @runmeter.run("job")
    async def job():
        other = extract_async()
        async for _ in extract_async():
            await asyncio.ensure_future(anext(other))
            write()
        async with runmeter.step("peek"):
            await anext(extract_async())
            gc.collect(0)
            await asyncio.sleep(0.01)
        kept.append(other)  # for the loop to close as it ends

    kept = []
    asyncio.run(job())
    assert captured.run().meters == {
        "extract/page/read": 6,
        "seen": 3,
        "write/written": 3,
        "peek/extract/page/read": 1,
    }
    assert (captured.run().steps["peek/extract"], caplog.messages) == ("stopped", [])


def test_send_throw_close_and_return_reach_the_generator(captured):
    @runmeter.run("child")
    def echo():
        try:
            yield (yield "ready")
        except KeyError:
            yield runmeter.current().run.job
        return "done"

    with runmeter.run("job") as run:
        talk = echo()
        assert [next(talk), talk.send("hello"), talk.throw(KeyError())] == ["ready", "hello", "child"]
        assert runmeter.current() is run
        with pytest.raises(StopIteration, match="done"):
            next(talk)
        next(talk := echo())
        talk.close()
        next(talk := echo())
        with pytest.raises(OSError):
            talk.throw(OSError())
        assert runmeter.current() is run
    assert [run.status for run in captured.runs] == ["success", "success", "stopped", "failure"]


def test_asend_athrow_and_aclose_reach_the_generator(captured):
    @runmeter.step
    async def echo():
        try:
            yield (yield "ready")
        except KeyError:
            yield runmeter.current().path
        finally:
            await asyncio.sleep(0)
            runmeter.log.info("closed")

    @runmeter.run("job")
    async def job():
        talk = echo()
        answers = [await anext(talk), await talk.asend("hello"), await talk.athrow(KeyError())]
        await talk.aclose()
        return [*answers, runmeter.current().path]

    assert asyncio.run(job()) == ["ready", "hello", "echo", ""]
    assert [(log.step, log.message) for log in captured.run().logs] == [("echo", "closed")]

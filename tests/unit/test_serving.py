"""`serving`"""

import asyncio
import threading
from functools import partial

from common.rpc.auth import Security
from common.rpc.channels import open_channel
from common.rpc.server import serving
from common.v1 import replay_pb2, replay_pb2_grpc


class Echo(replay_pb2_grpc.ReplayServicer):
    async def Sample(self, requests, context):  # noqa: N802
        async for _ in requests:
            yield replay_pb2.SampleReply()


def test_no_call_outlives_its_server():
    """One that did would be cancelled with the loop, and gRPC would log a traceback after a clean run."""
    ended = threading.Event()

    def one_request():
        yield replay_pb2.SampleRequest()
        ended.wait()

    async def tasks_left():
        add_service = partial(replay_pb2_grpc.add_ReplayServicer_to_server, Echo())
        async with serving(["covey.v1.Replay"], add_service, "127.0.0.1", 0, Security()) as port:
            channel = open_channel(f"127.0.0.1:{port}", Security())
            calls = [replay_pb2_grpc.ReplayStub(channel).Sample(one_request()) for _ in range(20)]
            await asyncio.to_thread(lambda: [next(call) for call in calls])
        channel.close()
        return asyncio.all_tasks() - {asyncio.current_task()}

    try:
        assert [asyncio.run(tasks_left()) for _ in range(5)] == [set()] * 5
    finally:
        ended.set()

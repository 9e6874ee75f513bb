"""The Replay service: streams that wait until their table lets them through."""

import asyncio
import itertools
import time
from collections import Counter, OrderedDict
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

import grpc
import numpy as np

from common.data import codec
from common.data.chunks import Chunks
from common.data.codec import Columns
from common.data.extra_windows import without_extra
from common.data.packing import Packer, Unpacker
from common.data.sizes import MAX_MESSAGE_BYTES
from common.errors import MessageError
from common.rpc.handlers import Context, RefusalError, answering_errors
from common.v1 import data_pb2, evolver_pb2, replay_pb2_grpc
from common.v1 import replay_pb2 as pb
from replay.base_table import BaseTable, Origin, Writer
from replay.departed import DepartedWriters
from replay.turns import TurnOrder
from replay.waiting import Onlookers, WaitClock, Waiters

Orders = evolver_pb2.Orders

MAX_WRITER_NAME = 64
MAX_ACTOR_NAME = 255
MAX_PRIORITY_UPDATES = 64
_MOST_AWAY = 256  # disconnected writers whose episodes are kept open


def _fill(reply: pb.SampleReply, batches: Columns, request: pb.SampleRequest, packer: Packer) -> None:
    """Puts batches in a reply, in the form that the reader has asked for."""
    if request.takes_packed:
        packer.compression = request.compression
        packer.encode(batches, reply.columns, reply.packed, leading=3)  # batches, windows and rows
    else:
        codec.encode({name: np.asarray(column) for name, column in batches.items()}, reply.columns)


class ReplayService(replay_pb2_grpc.ReplayServicer):
    """Serves inserts from actors and samples to learners, as far as the tables and the orders allow.

    Everything but `fill_heartbeat` runs on one event loop, so nothing here takes a lock. A writer that stays
    disconnected for `abandon_seconds` has its episodes closed, and leaves only a mark in `departed`.
    """

    def __init__(self, abandon_seconds: float = 30) -> None:
        self.tables: dict[int, BaseTable] = {}
        self.inserted: Counter[int] = Counter()
        self.turns: TurnOrder | None = None
        """Set in a deterministic run."""
        self.departed = DepartedWriters()
        self._abandon_seconds = abandon_seconds
        self._gone_at: OrderedDict[tuple[int, str], float] = OrderedDict()  # by table and writer, the oldest first
        self._keeps_writers = False
        self._orders = Orders()
        self._terms: dict[int, int] = {}  # each member's current term, which messages call `epoch`
        self._stream_numbers = itertools.count(1)
        self._reading_in_turns = 0  # the learner's newest stream
        self._counters: list[Counter[str]] = []  # of every table so far, since the totals must never fall
        self._waiters = Waiters()
        self._unacknowledged = Onlookers()  # rollouts that are stored, until their round is over
        self._waits = {"inserts": WaitClock(), "samples": WaitClock()}

    def add_table(self, number: int, table: BaseTable) -> None:
        """Starts serving a table under this number."""
        self.tables[number] = table
        self._counters.append(table.counters)
        for name in table.writers:  # from a snapshot, and perhaps long gone
            self._gone_at[number, name] = time.monotonic()

    def remove_table(self, number: int) -> None:
        """Stops serving a table. Its streams end, and their clients follow their orders elsewhere."""
        table = self.tables[number]
        for name in {*table.writers, *(name for each, name in self._gone_at if each == number)}:
            self._forget(number, name)
        del self.tables[number]
        self._unacknowledged.release()
        self._waiters.admit()

    @contextmanager
    def keeping_writers(self) -> Iterator[None]:
        """Forgets no writer within the block."""
        self._keeps_writers = True
        try:
            yield
        finally:
            self._keeps_writers = False

    def follow(self, orders: Orders) -> None:
        """Takes the orders, which say who uses each table and whether the run is training. Call it every second."""
        self._orders = orders
        if self.turns:
            self.turns.follow(orders.turn)
        is_training = orders.mode == Orders.MODE_TRAIN
        works = {work.table: work for work in orders.replay.tables}
        for number, table in self.tables.items():
            work = works.get(number, evolver_pb2.TableWork())
            table.set_readers(work.readers)
            table.set_ratios(work.samples_per_insert)
            table.set_actors(work.actors, is_training and bool(work.readers))
            self._terms.update(work.readers)
        # Waiting in a pause, or for actors when there are none, is idleness, and an idle server's counters stand still.
        self._waits["inserts"].count(is_training)
        self._waits["samples"].count(is_training and any(table.connected for table in self.tables.values()))
        self._forget_departed()
        self._unacknowledged.release()
        self._note_change()

    def fill_heartbeat(self, beat: evolver_pb2.Heartbeat) -> None:
        """Adds the tables' counters and sizes. The evolver client's thread calls it, so it only reads."""
        if self.turns:
            beat.turn = self.turns.finished  # first, so that the counts are at least as new
        tables = list(self.tables.values())
        beat.inserted.update(dict(self.inserted))
        for counters in list(self._counters):
            for name, count in dict(counters).items():
                beat.counters[name] += count
        for side, waiting in self._waits.items():
            beat.counters[f"{side}_waited_seconds"] = waiting.seconds()
        beat.gauges["rows"] = sum(table.rows for table in tables)
        beat.gauges["capacity"] = sum(table.capacity for table in tables)

    @answering_errors
    async def Insert(
        self, requests: AsyncIterator[pb.InsertRequest], context: Context
    ) -> AsyncIterator[pb.InsertReply]:
        """Stores one writer's messages in order, and acknowledges each when its table allows."""
        first: pb.InsertRequest | None = None
        unpacker = Unpacker(MAX_MESSAGE_BYTES)
        try:
            async for request in requests:
                read_at = time.monotonic()
                if first is None:
                    table = await self._table(request.table)
                    self._connect(table, request)
                    first = pb.InsertRequest(table=request.table, writer=request.writer)
                if (request.table, request.writer) != (first.table, first.writer):
                    raise MessageError("a stream has one writer and one table")
                await self._insert(table, request, unpacker.decode(request.columns, request.packed))
                if not request.more:
                    yield pb.InsertReply(
                        sequence=request.sequence,
                        held_seconds=time.monotonic() - read_at,
                        learner_version=data_pb2.PolicyVersion(epoch=table.reader.epoch, update=table.reader.update),
                        takes_packed=True,
                    )
        finally:
            if first is not None:
                self._disconnect(first.table, table, first.writer)

    @answering_errors
    async def Sample(
        self, requests: AsyncIterator[pb.SampleRequest], context: Context
    ) -> AsyncIterator[pb.SampleReply]:
        """Answers each of a learner's requests with batches, after applying its priority updates."""
        stream = next(self._stream_numbers)
        packer = Packer()
        async for request in requests:
            read_at = time.monotonic()
            table = await self._table(request.table)
            reply, batches = await self._sample(table, request, stream)
            own = without_extra(batches)
            *earlier, last = table.pieces_of(own, request.takes_pieces) if own else [own]
            for columns in earlier:
                piece = pb.SampleReply(more=True)
                _fill(piece, columns, request, packer)
                yield piece
            _fill(reply, batches | last, request, packer)
            reply.held_seconds = time.monotonic() - read_at
            yield reply

    async def _insert(self, table: BaseTable, request: pb.InsertRequest, columns: Columns) -> None:
        chunks = Chunks.checked(columns, table.layout)

        def is_removed() -> bool:
            return self.tables.get(request.table) is not table

        def is_stored() -> bool:
            return table.has_stored(request.writer, request.sequence)

        is_special = request.leaving or self.turns or table.is_mid_rollout(request.writer) or is_stored()
        await self._waiters.until(
            lambda: self._may_insert(table, request) or is_stored() or is_removed(),
            self._waits["inserts"],
            line=None if is_special else table,
        )
        self._check_served(request.table, table)
        origin = Origin(request.member, request.version.epoch, request.version.update)
        self.inserted[request.table] += table.insert(request.writer, request.sequence, chunks, origin, request.more)
        if self.turns:
            self.turns.note_insert(request)
        self._note_change()
        if not (request.more or request.leaving or self.turns or table.may_acknowledge(request.writer)):
            await self._unacknowledged.until(
                lambda: table.may_acknowledge(request.writer) or self._orders.mode == Orders.MODE_DRAIN or is_removed()
            )

    async def _sample(self, table: BaseTable, request: pb.SampleRequest, stream: int) -> tuple[pb.SampleReply, Columns]:
        """Waits until the request may be answered. Returns the reply, and apart from it the batches that it is for."""
        if not 0 < request.batches <= table.most_batches or len(request.feedback) > MAX_PRIORITY_UPDATES:
            raise MessageError(
                f"a request asks for 1 to {table.most_batches} batches, "
                f"with up to {MAX_PRIORITY_UPDATES} priority updates"
            )

        def superseded() -> bool:
            return request.epoch < self._terms.get(request.member, 0)

        def is_replaced() -> bool:
            """A dead connection may stay open for minutes, and a turn's reply must not go there."""
            return stream < self._reading_in_turns or self.tables.get(request.table) is not table

        def admitted() -> bool:
            current = request.epoch == self._terms.get(request.member)
            is_ready = self.turns.may_sample() if self.turns else table.may_sample(request.member)
            return current and self._orders.mode == Orders.MODE_TRAIN and is_ready

        if not (superseded() or is_replaced()):
            for update in request.feedback:
                if update.of_demonstrations and table.demonstrations:
                    table.demonstrations.refresh_states(codec.decode(update.columns))
                else:
                    table.apply_priority_update(update.instance, codec.decode(update.columns))
            table.hear_reader(Origin(request.member, request.epoch, request.update))
            self._unacknowledged.release()
            if self.turns:
                self._reading_in_turns = stream
                self.turns.note_request(request)
            self._note_change()
        await self._waiters.until(lambda: admitted() or superseded() or is_replaced(), self._waits["samples"])
        if superseded():
            raise RefusalError(grpc.StatusCode.ABORTED, f"term {request.epoch} of member {request.member} is over")
        self._check_served(request.table, table)
        if is_replaced():
            raise RefusalError(grpc.StatusCode.ABORTED, "the learner has opened another stream")
        reply = pb.SampleReply(instance=table.instance, size=table.size)
        batches = min(request.batches, table.batches_due(request.member)) if self.turns else request.batches
        if not batches:
            columns: Columns = {}
        elif request.takes_packed:
            columns, reply.bootstrap_steps = table.sample_packed(request.member, batches, request.bootstrap_steps)
        else:
            columns = table.sample(request.member, batches)
        if batches and table.demonstrations:
            columns = columns | table.demonstrations.beside(columns, batches)
        if self.turns:
            self.turns.mark(reply, is_last=not table.batches_due(request.member))
        self._waiters.admit()
        return reply, columns

    def _may_insert(self, table: BaseTable, request: pb.InsertRequest) -> bool:
        if request.leaving and self._orders.mode in (Orders.MODE_TRAIN, Orders.MODE_HOLD):
            return True
        if self._orders.mode != Orders.MODE_TRAIN:
            return self._orders.mode == Orders.MODE_DRAIN
        if self.turns:  # the turn bounds what is inserted, and the evolver stops between turns
            return self.turns.may_insert(request)
        if table.is_mid_rollout(request.writer):
            return True
        work = self._orders.replay
        if work.HasField("step_limit") and self.inserted.total() >= work.step_limit:
            return False
        return table.may_insert()

    async def _table(self, number: int) -> BaseTable:
        """Returns a table, after a short wait if need be: a client may hear of it before this server does."""
        try:
            if number not in self.tables:
                await asyncio.wait_for(self._waiters.until(lambda: number in self.tables), timeout=2)
        except TimeoutError:
            raise RefusalError(grpc.StatusCode.NOT_FOUND, f"this server holds no table {number}") from None
        return self.tables[number]

    def _check_served(self, number: int, table: BaseTable) -> None:
        if self.tables.get(number) is not table:
            raise RefusalError(grpc.StatusCode.NOT_FOUND, f"this server no longer holds table {number}")

    def _note_change(self) -> None:
        """Wakes whoever may now go on, and sets the one timer to the next deadline of a round."""
        self._waiters.admit()
        deadlines = [seconds for table in self.tables.values() if (seconds := table.seconds_to_deadline() or 0) > 0]
        self._waiters.admit_after(min(deadlines) + 0.01 if deadlines else None)

    def _connect(self, table: BaseTable, request: pb.InsertRequest) -> None:
        """Counts a new stream. A writer that had been forgotten goes on from its mark."""
        name = request.writer
        if not 0 < len(name) <= MAX_WRITER_NAME or len(request.actor) > MAX_ACTOR_NAME:
            raise MessageError(
                f"a writer is named in 1 to {MAX_WRITER_NAME} letters, and its actor in at most {MAX_ACTOR_NAME}"
            )
        if name not in table.writers and (sequence := self.departed.last_sequence(request.table, name)):
            table.writers[name] = Writer(sequence)
        if request.actor:
            table.name_actor(name, request.actor)
        table.connected[name] += 1
        self._gone_at.pop((request.table, name), None)

    def _disconnect(self, number: int, table: BaseTable, name: str) -> None:
        table.connected -= Counter([name])
        if name not in table.connected and self.tables.get(number) is table:
            self._gone_at[number, name] = time.monotonic()
        self._forget_departed()
        self._waiters.admit()

    def _forget_departed(self) -> None:
        """Forgets the writers that have been gone for long, and the longest gone of too many."""
        while self._gone_at and not self._keeps_writers:
            (number, name), gone_at = next(iter(self._gone_at.items()))
            if len(self._gone_at) <= _MOST_AWAY and time.monotonic() - gone_at < self._abandon_seconds:
                return
            self._forget(number, name)

    def _forget(self, number: int, name: str) -> None:
        """Ends a writer's episodes, and keeps only the mark by which its messages are known if they come again."""
        self._gone_at.pop((number, name), None)
        table = self.tables[number]
        table.close_episodes(name)
        writer = table.writers.pop(name, None)
        if writer and writer.sequence > self.departed.last_sequence(number, name):
            self.departed.add(number, name, writer.sequence)

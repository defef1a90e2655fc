"""TCP between simulated hosts. A partition delays all that is sent until it has healed."""

from collections import defaultdict, deque


class Network:
    """A partition counts as a fault once it holds up a message or a connection."""

    def __init__(self, world):
        self.world, self.doors, self.sockets = world, {}, []
        self._cut_until_s, self._unmet = defaultdict(float), None  # By the name of the sender.

    def cut(self, kind, senders, seconds):
        """Holds up what these hosts send. One that only prolongs a partition is not counted."""
        if not self.is_cut():
            self._unmet = kind
        for name in senders:
            self._cut_until_s[name] = max(self._cut_until_s[name], self.world.now_s + seconds)

    def is_cut(self):
        return any(until_s > self.world.now_s for until_s in self._cut_until_s.values())

    def passes_at_s(self, *senders):
        """When something passes that these hosts send now."""
        until_s = max(self._cut_until_s[name] for name in senders)
        if until_s > self.world.now_s and self._unmet:
            self.world.fault(self._unmet)
            self._unmet = None
        return max(until_s, self.world.now_s)

    def reset(self):
        """Breaks every connection, as a firewall can. Returns whether any was open."""
        sockets, self.sockets = self.sockets, []
        for socket in sockets:
            socket.is_reset = True
            socket.bell.ring()
        return any(not (socket.is_over or socket.peer.is_over) for socket in sockets)

    def vanish(self, disk):
        """A host loses power, so what it had not yet sent is lost, and it closes nothing."""
        for socket in self.sockets:
            if socket.process.disk is disk:
                socket.has_vanished = True
                arrived = [p for p in socket.peer.inbox if p[0] <= self.world.now_s]
                socket.peer.inbox = deque(arrived)


class Interface:
    """One host's `Network`, as the product uses it."""

    def __init__(self, network, name):
        self._network, self._world, self._name = network, network.world, name

    def connect(self, address, patience_s):
        network, world, names = self._network, self._world, (self._name, address[0])
        world.sleep(0.001)
        if not world.until(lambda: network.passes_at_s(*names) <= world.now_s, patience_s):
            raise TimeoutError("timed out")
        door = network.doors.get(address)
        if not door or door.is_over:
            raise ConnectionRefusedError("connection refused")
        ours = _Socket(network, world.process, self._name)
        theirs = _Socket(network, door.process, door.name)
        ours.peer, theirs.peer = theirs, ours
        network.sockets = [*(s for s in network.sockets if not s.is_over), ours, theirs]
        door.inbox.append((theirs, (self._name, 0)))
        door.bell.ring()
        return ours

    def listen(self, address):
        door = _Socket(self._network, self._world.process, self._name)
        door.getsockname, self._network.doors[address] = lambda: address, door
        return door


class _Socket:
    def __init__(self, network, process, name):
        self._network, self._world, self.process, self.name = network, network.world, process, name
        self.inbox, self.peer, self._patience_s = deque(), None, 0.1
        self.is_closed = self.is_reset = self.has_vanished = False
        self.bell = network.world.bell()

    @property
    def is_over(self):
        return self.is_closed or self.process.dead

    def settimeout(self, seconds):
        self._patience_s = seconds

    def setsockopt(self, *_):
        pass

    def close(self):
        self.is_closed = True
        self.bell.ring()
        if self.peer:
            self.peer.bell.ring()

    def accept(self):
        self._await(lambda: self.inbox)
        return self.inbox.popleft()

    def send(self, data):
        self._await(lambda: True)
        arrival_s = self._network.passes_at_s(self.name) + self._world.rng.uniform(0, 0.004)
        self.peer.inbox.append((arrival_s, bytes(data)))
        self.peer.bell.ring(arrival_s)
        return len(data)

    def recv(self, _):
        world, peer = self._world, self.peer

        def has_news():
            if self.inbox:
                return self.inbox[0][0] <= world.now_s
            is_closing = peer.is_over and not peer.has_vanished
            return is_closing and self._network.passes_at_s(peer.name) <= world.now_s

        world.sleep(0.004)
        self._await(has_news, self.inbox[0][0] if self.inbox else None)
        return self.inbox.popleft()[1] if self.inbox else b""

    def _await(self, holds, due_s=None):
        def is_decided():
            return self.is_closed or self.is_reset or holds()

        if self._world.process and not self.bell.until(is_decided, self._patience_s, due_s):
            raise TimeoutError("timed out")
        if self.is_closed or self.is_reset:
            raise ConnectionResetError("connection reset")

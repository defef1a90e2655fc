"""What an operator does meanwhile. Each is tried again until it has worked."""

from collections import Counter

import pyarrow as pa

from streamfraud.cli.subjects import forget
from streamfraud.primitives.hashing import derive_key, hash_text
from streamfraud.storage.controls import ask_to_reload
from streamfraud.storage.lists import ListFolder
from streamfraud.storage.manifest import has_manifest
from streamfraud.storage.workspace import Workspace
from tests.harness.home import SECRET
from tests.harness.simulation.analyst import Analyst
from tests.harness.simulation.shoppers import TERMINALS, trace_of
from tests.harness.traces import signs, traces


class Operator:
    """`erased` are the ids of which no `signs` may be left.

    `tried` and `done` count its commands, by the kind of record that each leaves in the journal.
    """

    def __init__(self, site, shoppers, traffic, faults):
        self._site, self._faults, self._world = site, faults, site.world
        self._shoppers, self._traffic = shoppers, traffic
        self.blocked, self.erased, self._signs, self._entities = set(), set(), [], 0
        self._erasures = []  # All that had been erased, after each erasure.
        self.tried, self.done = Counter(), Counter()
        self.analyst = Analyst(site, shoppers, traffic, self._insist)
        self._is_settled = True  # A power cut could bring back only what was erased since the last.
        for disk in site.disks:
            disk.on_power_cut = self._after_power_cut

    def work(self):
        site, world = self._site, self._world
        world.until(lambda: site.broker.read("scores") and has_manifest(site.workspace), every_s=1)
        tasks = [self._change_list, self._change_rule, self._erase, self._pin]
        if site.scenario.pair:
            tasks += [self._change_schema, *self.analyst.tasks]
        elif not site.fleet:
            tasks += [self._erase, self._change_schema, self._replace]
        while not self._faults.over:  # Each task comes once before any comes again.
            for task in world.rng.sample(tasks, len(tasks)):
                if not self._faults.over:
                    task()
                    world.sleep(world.rng.uniform(0.5, 5 if site.scenario.pair else 2))

    def look_for_traces(self):
        workspace = self._site.workspace
        if found := self._signs and traces(workspace, self._signs):
            left = [sign for sign in self._signs if traces(workspace, [sign])]
            raise AssertionError(f"what was erased is in {sorted(found)}: {left[:5]}")

    def _after_power_cut(self, disk):
        if disk is self._site.disk and not self._is_settled:
            self._is_settled = True
            self.look_for_traces()

    def _insist(self, name, work):
        def works():
            disk = site.disk
            return site.command(name, work) and site.await_copied(disk)

        site = self._site
        self.tried[name] += 1
        while not works():
            self._world.sleep(0.5)
            self.tried[name] += 1
        self.done[name] += 1
        self._world.note(f"{name} is done")

    def _change_list(self):
        site, terminal = self._site, self._world.rng.choice(TERMINALS)
        values = pa.chunked_array([[terminal]])

        def lists():
            return ListFolder(site.workspace, site.settings, SECRET)

        if terminal in self.blocked:
            self._insist("list", lambda: lists().remove("blocked", values))
        else:
            self._insist("list", lambda: lists().add("blocked", values, None))
        self.blocked ^= {terminal}

    def left_out(self):
        """The sets of payments that an entity's history may lack.

        A change of the entities has their history rebuilt from the ledger, and so without the
        payments that had been erased by then.
        """
        return [set(), *(self._erasures if self._entities else ())]

    def _change_rule(self):
        self._site.limits.append(self._world.rng.randrange(200, 600))
        self._site.configure()
        self._insist("reload", lambda: ask_to_reload(self._site.workspace, 5))

    def _pin(self):
        """Pins the newest model, or ends the pin."""
        workspace = Workspace(self._site.workspace)
        if latest := workspace.models.latest:
            kind, model = ("unpin", None) if workspace.models.pinned else ("pin", latest.id)
            self._insist(kind, lambda: Workspace(self._site.workspace).ask_to_pin(kind, model))

    def _change_schema(self):
        self._entities += 1
        self._site.entity = None if self._site.entity else f"device{self._entities}"
        self._site.configure()
        self._site.keeper.stop.set()

    def _erase(self):
        """Once nothing of it is under way: a record that comes later is a new payment."""
        site, traffic = self._site, self._traffic
        if len(self._shoppers.cards) < 20:
            return
        card, ids = self._shoppers.retire()
        traffic.await_calm()
        if site.fleet:
            ids = ids[:1]
        self.erased.update(ids)
        self._erasures.append(set(self.erased))
        if ids:
            entity, values = ("", ids) if site.fleet else ("card", [card])
            self._insist("erasure", lambda: forget(Workspace(site.workspace), entity, values))
            # Nothing ties a card to the label of a payment that was never read.
            unread = {traffic.places[place] for place in self._faults.expired}
            self._signs += signs(
                [id for id in ids if id not in unread], **{} if site.fleet else {"card": card}
            )
            self._signs = list(dict.fromkeys([*self._signs, *map(trace_of, ids), *self._details()]))
            self._is_settled = False
            self.look_for_traces()

    def _details(self):
        """The emails and towns that only erased payments had. Models keep a town in lower case."""
        for email in self._shoppers.only_of(self.erased, "email"):
            yield email.encode()
        for town in self._shoppers.only_of(self.erased, "town"):
            key = hash_text(pa.array([town.lower()]), derive_key(SECRET, "town"))
            yield from (town.encode(), town.lower().encode(), key.tobytes())

    def _replace(self):
        """The daemon hangs, another takes over from a copy, and then the first wakes up."""
        site, world = self._site, self._world
        with self._faults.held_back():
            self._site.await_ready()
            old = site.keeper
            old.paused = old.replaced = True
            world.fault("replaced while frozen")
            site.move()
            site.await_ready()
            site.zombies, old.paused = [old], False
            world.until(lambda: old.dead, 30)
            assert "Fenced" in str(old.error), f"the replaced daemon came to {old.error!r}"
            site.zombies = []

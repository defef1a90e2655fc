"""A folder that keeps, through a power cut, no more than POSIX promises.

The files are real, and play the page cache. Beside them it notes what has been synced: a file's
bytes by a sync of the file, and a name by a sync of its folder.
"""

import errno
import os
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

from greenlet import getcurrent

from streamfraud import host
from streamfraud.storage.journal import whole_records

CRASH, POWER_CUT, FULL = "crash at a write", "power cut", "full disk"
SLOW = "slow sync"


class _File:
    synced, begun = b"", 0.0


class OfProcess:
    """Passes each call on to the disk of the process that is running."""

    def __init__(self, world):
        self._world = world

    def __getattr__(self, name):
        return getattr(self._world.process.disk or host.Disk(), name)


class Disk:
    """`on_power_cut` is called once the files are as the cut left them."""

    def __init__(self, world, root):
        self.root, self.full_until_s, self.on_power_cut = root, -1.0, lambda _: None
        self._world, self.journalled, self.on_cut = world, {}, lambda: None
        self._by_inode, self.renamings = {}, 0
        root.mkdir(exist_ok=True)
        self._settle()

    def sync(self, descriptor):
        """It covers what was written before the call, however long it takes."""
        path = self._path_of(os.fstat(descriptor).st_ino)
        if path is None or path.is_dir():
            self._hazard()
            if path:
                self._names[path] = self._listing(path)
            return
        file = self._files.setdefault(path, _File())
        self._hazard(path)
        began = self._world.now_s
        written = path.read_bytes() if path.exists() else file.synced
        self._take_time()
        if file.begun <= began:  # Else a later sync has overtaken this one.
            file.synced, file.begun = written, began
        self._hazard()

    def replace(self, source, target):
        self._hazard()
        source.replace(target)
        self.renamings += 1
        file = self._files[Path(target)] = self._files.pop(Path(source), None) or _File()
        if source.parent != target.parent:  # No file system loses a file between two folders.
            self._names.get(source.parent, {}).pop(source, None)
            self._names.setdefault(target.parent, {})[target] = file

    def unlink(self, path, missing_ok=False):
        if self._world.process and Path(path).exists():
            self._hazard()
        self._keep_records(path)
        path.unlink(missing_ok)
        self._files.pop(Path(path), None)

    def truncate(self, path, size):
        self._hazard()
        os.truncate(path, size)

    def journal(self):
        """Every record that the journal has, or had until a checkpoint took its place."""
        for path in self._paths():
            self._keep_records(path)
        return [self.journalled[sequence] for sequence in sorted(self.journalled)]

    def cut_power(self, is_counted=True):
        users = self._world.users_of(self)
        daemons = [user for user in users if hasattr(user, "wiring") and not user.dead]
        if daemons and is_counted:
            self._world.fault(POWER_CUT, daemons[0])
        for process in users:
            process.dead = True
        self.on_cut()
        self._world.afterwards.append(self._come_back)

    def wipe(self, folder):
        self._lose(folder)
        self._settle()

    def _path_of(self, inode):
        with suppress(KeyError, FileNotFoundError):
            if (path := self._by_inode[inode]).stat().st_ino == inode:
                return path
        for folder in (self.root, *self._folders(self.root)):
            with os.scandir(folder) as entries:
                found = next((entry.path for entry in entries if entry.inode() == inode), None)
            if found:
                self._by_inode[inode] = Path(found)
                return self._by_inode[inode]
        return self.root if self.root.stat().st_ino == inode else None

    def _folders(self, folder):
        with os.scandir(folder) as entries:
            inner = [entry.path for entry in entries if entry.is_dir()]
        for path in inner:
            yield path
            yield from self._folders(path)

    def _take_time(self):
        """Other threads run during a sync. A checkpoint's thread gives way in `_hazard`."""
        world = self._world
        if world.process is not world.outside and not getattr(getcurrent(), "gives_way", False):
            if is_slow := world.sprung("sync"):
                world.fault(SLOW)
            world.sleep(world.rng.choice([0.02, 0.05, 0.1, 0.1, 0.6]) if is_slow else 0.001)

    def _keep_records(self, path):
        if path.suffix == ".log" and path.exists():
            with path.open("rb") as file:
                self.journalled |= {record.sequence: record for record in whole_records(file, 0)}

    def _hazard(self, writing=None):
        """Each change to the disk passes here first. A file that is `writing` may end short."""
        world = self._world
        if world.process and getattr(getcurrent(), "gives_way", False):
            getcurrent().parent.switch()
        trap = world.sprung("disk") or world.sprung(self)
        if trap == FULL:
            world.fault(FULL)
            self.full_until_s = world.now_s + world.rng.uniform(0.1, 3)
        is_full = world.now_s < self.full_until_s
        if writing and writing.exists() and (is_full or trap == CRASH) and world.rng.random() < 0.5:
            size = writing.stat().st_size
            with writing.open("r+b") as file:
                file.truncate(world.rng.randint(min(len(self._files[writing].synced), size), size))
        if trap == CRASH:
            world.fault(CRASH, world.process)
            world.process.dead = True
        elif trap == POWER_CUT:
            self.cut_power()
        if world.process and writing and is_full:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def _come_back(self):
        written = {
            self._files.setdefault(p, _File()): p.read_bytes() for p in self._paths() if p.is_file()
        }
        for path, file in self._files.items():
            # Out of our sight, each of SQLite's commits syncs its file and that file's folder.
            if path.suffix == ".sqlite" and written.get(file, file.synced) != file.synced:
                file.synced = written[file]
                self._names.setdefault(path.parent, {})[path] = file
        left = dict(self._left(self.root, written))
        for path in sorted(set(self._paths()) - {self.root}, reverse=True):
            if path not in left or left[path] != (None if path.is_dir() else path.read_bytes()):
                self._lose(path)
        for path, data in left.items():
            if not path.exists():
                path.mkdir() if data is None else path.write_bytes(data)
        self._settle()
        self.on_power_cut(self)

    def _lose(self, path):
        """A workspace knows itself by its inodes, so it must not be chance which are used again."""
        path.rename(Path(mkdtemp(dir=self.root.parent), "lost"))

    def _left(self, folder, written):
        """Each name that was not synced is as it was or as it is, whatever became of the others."""
        rng, was, now = self._world.rng, self._names.get(folder, {}), self._listing(folder)
        for path in sorted(was | now):
            thing = rng.choice([was.get(path), now.get(path)])
            if isinstance(thing, _File):
                yield path, self._torn(thing.synced, written.get(thing, thing.synced))
            elif thing:
                yield path, None
                yield from self._left(path, written)

    def _torn(self, synced, written):
        rng = self._world.rng
        if not written.startswith(synced):
            return rng.choice([synced, written])
        cut = rng.randint(len(synced), len(written))
        hole = bytes(rng.randint(0, len(written) - cut))
        holed = written[:cut] + hole + written[cut + len(hole) :]
        return rng.choice([synced, synced, written, written[:cut], holed])

    def _listing(self, folder):
        paths = folder.iterdir() if folder.exists() else ()
        return {p: p.is_dir() or self._files.setdefault(p, _File()) for p in paths}

    def _paths(self):
        for folder, _, names in os.walk(self.root):
            yield Path(folder)
            yield from (Path(folder, name) for name in names)

    def _settle(self):
        self._files, paths = {}, list(self._paths())
        self.renamings += 1
        self._names = {path: self._listing(path) for path in paths if path.is_dir()}
        for path, file in self._files.items():
            file.synced = path.read_bytes()
